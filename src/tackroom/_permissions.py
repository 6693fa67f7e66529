"""The values that `permissions=` takes, and the answer that an agent gets."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, TypeAlias, cast, get_args

from msgspec import Struct

from ._errors import InvalidInput, suggestion
from ._events import PermissionRequest, ToolKind

Preset: TypeAlias = Literal["deny", "read-only", "edit", "allow", "ask"]
PRESETS: tuple[str, ...] = get_args(Preset)
TOOL_KINDS: tuple[str, ...] = get_args(ToolKind)


class Deny(Struct, frozen=True):
    """A permission function's refusal, with a reason for the agent."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


class Rules(Struct, frozen=True):
    """Rules such as `"edit:src/**"`, `"shell:pytest *"` or a bare kind. `deny` wins; `otherwise` gets the rest."""

    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    otherwise: "Permissions" = "deny"

    def __post_init__(self) -> None:
        for rules in (self.allow, self.deny):
            if isinstance(rules, str):
                raise InvalidInput(f"Rules takes lists: write [{rules!r}].")
            for rule in rules:
                split_rule(rule)
        check_permissions(self.otherwise)


Approver: TypeAlias = Callable[[PermissionRequest], bool | Deny | Awaitable[bool | Deny]]
Permissions: TypeAlias = Preset | Rules | Approver


class Decision(Struct, frozen=True):
    """The answer to a permission request. `cancelled` means that the turn ended before anyone gave one."""

    allowed: bool
    reason: str = ""
    cancelled: bool = False


CANCELLED = Decision(False, "The turn was cancelled.", cancelled=True)


def check_kind(kind: object) -> ToolKind:
    name = str(kind).strip().lower()
    if name not in TOOL_KINDS:
        raise InvalidInput(f"{kind!r} is not a kind of tool. {suggestion(name, TOOL_KINDS)}")
    return cast(ToolKind, name)


def split_rule(rule: str) -> tuple[ToolKind, str | None]:
    """A rule's kind and its pattern, which is `None` where the rule covers the whole kind."""
    kind, colon, pattern = str(rule).partition(":")
    if colon and not pattern.strip():
        raise InvalidInput(f"The rule {rule!r} has no pattern. Add one, or write {kind!r} to cover them all.")
    return check_kind(kind), pattern.strip() or None


def check_permissions(value: object) -> Permissions:
    if isinstance(value, Rules) or callable(value) or value in PRESETS:
        return cast(Permissions, value)
    raise InvalidInput(f"{value!r} is not a permission policy. {suggestion(str(value), PRESETS)}")


def unwrap(permissions: Permissions) -> tuple[list[Rules], Preset | Approver]:
    """The layers of rules, outermost first, and the policy that decides whatever they leave."""
    layers = []
    while isinstance(permissions, Rules):
        layers.append(permissions)
        permissions = permissions.otherwise
    return layers, permissions
