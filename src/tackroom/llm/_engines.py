"""From one string to a model: an agent, or a vendor's API with no process."""

import os
import re
from typing import Any, TypeAlias, Unpack

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from .._agents import registry
from .._errors import InvalidInput, NotAuthenticated, NotInstalled, Unsupported
from .._options import AgentChoice, AgentConfig, Endpoint, SessionOptions
from .._session.checking import check_options
from .._session.choice import AUTO
from .._session.exchange import LONGEST_WAIT
from ._model import AgentModel

Engine: TypeAlias = AgentChoice | Model

#: The APIs that `endpoint` can point elsewhere, and what their SDKs expect after the server's root.
_PATHS = {
    "anthropic": "",
    "google": "",
    **dict.fromkeys(["openai", "openai-chat", "openai-responses", "ollama"], "/v1"),
}
_OLLAMA = Endpoint("http://localhost:11434")


def model(engine: Engine, **options: Unpack[SessionOptions]) -> Model:
    """`"claude:opus"` is an agent, with a session's options. `"anthropic:claude-sonnet-4-6"` is an API.

    An API takes `endpoint` and `model` only. Without `endpoint`, its key comes from the vendor's usual variable.
    """
    if not isinstance(engine, Model) and not is_api(engine):
        return AgentModel(engine, **options)
    if isinstance(engine, AgentConfig):
        return model(engine.id, **(options | engine.options))
    given = {name: value for name, value in options.items() if value is not None}
    if refused := sorted(given.keys() - (() if isinstance(engine, Model) else ("endpoint", "model"))):
        listed = ", ".join(f"`{name}`" for name in refused)
        raise Unsupported(f"{name_of(engine)} cannot honour {listed}, which only an agent's id takes.", options=refused)
    if isinstance(engine, Model):
        return engine
    checked = check_options(given)
    vendor, _, name = str(engine).strip().partition(":")
    if not (name := name or checked.model or ""):
        raise InvalidInput(f'Name the model too, as in "{vendor}:MODEL".')
    return _api(vendor.lower(), name, checked.endpoint)


def is_api(engine: Engine) -> bool:
    """Whether the engine needs no process. An agent's id wins over a vendor's name."""
    if isinstance(engine, AgentConfig):
        return is_api(engine.id)
    if not isinstance(engine, str):
        return isinstance(engine, Model) and not isinstance(engine, AgentModel)
    vendor = engine.strip().partition(":")[0].lower()
    if vendor in (AUTO, *registry.BUILT_IN) or vendor in registry.ids():
        return False
    try:
        infer_provider_class(vendor)
    except ImportError:
        return True
    except (ValueError, UserError):
        return False
    return True


def name_of(engine: Engine) -> str:
    if isinstance(engine, Model):
        return engine.model_name if isinstance(engine, AgentModel) else engine.model_id
    if isinstance(engine, list | tuple):
        return ",".join(map(name_of, engine))
    if isinstance(engine, AgentConfig):
        name, chosen = name_of(engine.id), engine.options.get("model")
        return f"{name}:{chosen}" if chosen and ":" not in name else name
    return engine if isinstance(engine, str) else getattr(engine, "id", repr(engine))


def _api(vendor: str, name: str, endpoint: Endpoint | None) -> Model:
    if vendor == "ollama" and not os.environ.get("OLLAMA_BASE_URL"):
        endpoint = endpoint or _OLLAMA
    if endpoint and vendor not in _PATHS:
        raise Unsupported(f"`endpoint` works with {', '.join(_PATHS)}, not with {vendor}.", options=["endpoint"])

    def provider(_: str) -> Provider[Any]:
        kind: Any = infer_provider_class(vendor)
        assert endpoint is not None
        # The key in the environment is the vendor's, and must not go to another server.
        return kind(base_url=endpoint.url + _PATHS[vendor], api_key=endpoint.api_key or "none")  # type: ignore[no-any-return]

    try:
        made = infer_model(f"{vendor}:{name}", provider) if endpoint else infer_model(f"{vendor}:{name}")
    except ImportError as error:
        raise NotInstalled(f"{vendor} needs a package that is not installed. {error}", agent=vendor) from error
    except UserError as error:
        variable = re.search(r"`([A-Z_]+)`", str(error))
        remedy = f"Set {variable[1]}, or give an endpoint." if variable else str(error)
        raise NotAuthenticated(f"{vendor} has no key. {remedy}", agent=vendor) from error
    if vendor == "anthropic":
        _limit_waiting(made.provider and made.provider.client)
    return made


def _limit_waiting(client: Any) -> None:
    """Anthropic's SDK sleeps through any Retry-After, even one of hours, and has no setting for that."""
    should_retry = client._should_retry

    def unless_far_off(response: Any) -> bool:
        return (client._parse_retry_after_header(response.headers) or 0) <= LONGEST_WAIT and should_retry(response)

    client._should_retry = unless_far_off
