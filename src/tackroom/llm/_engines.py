"""From one string to a model: an agent, or a vendor's API with no process."""

import os
import re
from typing import Any, TypeAlias, Unpack

from pydantic_ai.exceptions import ModelHTTPError, UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from .._agents import registry
from .._agents.registry import AUTO
from .._driver.failures import LONGEST_WAIT
from .._errors import InvalidInput, NotAuthenticated, NotInstalled, Unsupported
from .._options import AgentChoice, AgentConfig, Endpoint, SessionOptions, check_options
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
    vendor, name = registry.parse(str(engine))
    if not (name := name or checked.model or ""):
        raise InvalidInput(f'Name the model too, as in "{vendor}:MODEL".')
    return _api(vendor.lower(), name, checked.endpoint)


def is_api(engine: Engine) -> bool:
    """Whether the engine needs no process. An agent's id wins over a vendor's name."""
    if isinstance(engine, AgentConfig):
        return is_api(engine.id)
    if not isinstance(engine, str):
        return isinstance(engine, Model) and not isinstance(engine, AgentModel)
    vendor = registry.parse(engine)[0].lower()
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
        kind: Any = _impatient_anthropic() if vendor == "anthropic" else infer_provider_class(vendor)
        # The key in the environment is the vendor's, and must not go to another server.
        where = {"base_url": endpoint.url + _PATHS[vendor], "api_key": endpoint.api_key or "none"} if endpoint else {}
        return kind(**where)  # type: ignore[no-any-return]

    try:
        return infer_model(f"{vendor}:{name}", provider if endpoint or vendor == "anthropic" else infer_provider)
    except ImportError as error:
        raise NotInstalled(f"{vendor} needs a package that is not installed. {error}", agent=vendor) from error
    except UserError as error:
        variable = re.search(r"`([A-Z_]+)`", str(error))
        remedy = f"Set {variable[1]}, or give an endpoint." if variable else str(error)
        raise NotAuthenticated(f"{vendor} has no key. {remedy}", agent=vendor) from error


def _impatient_anthropic() -> type[Provider[Any]]:
    """Anthropic's SDK sleeps through any Retry-After, even one of hours, unless the response says not to retry."""
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def unless_far_off(request: Any, send: Any) -> Any:
        response = await send(request)
        if (ModelHTTPError(response.status_code, "", headers=response.headers).retry_after or 0) > LONGEST_WAIT:
            response.headers["x-should-retry"] = "false"
        return response

    class Impatient(AnthropicProvider):
        @property
        def client(self) -> Any:
            # Anew each time, since the provider replaces its connections when the event loop changes.
            return super().client.with_middleware(unless_far_off)

    return Impatient
