"""How Kimi Code is started. It takes settings only from its own folder, so it gets a stand-in for that."""

import hashlib
import re
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path

from ..._driver import homes
from ..._driver.driver import Driver, Json, Launch, View
from ..._driver.settings_files import lookup, merged, strings, toml
from ..._errors import InvalidInput
from ..._events import Notice
from ..._options import McpServer
from . import tools, workspace

#: Seconds. It is the most that Kimi gives a hook, and then it lets the call through.
HOOK_TIMEOUT = 600
#: The name that it gives the model of `KIMI_MODEL_NAME`.
FROM_VARIABLES = "__kimi_env_model__"
#: What it assumes for that model, and we for an endpoint's.
CONTEXT_SIZE = 262_144
_TRUST = "workspace-trust"
_KEPT_FOLDERS = ("sessions", "blobs", "credentials", "oauth", "cache", "bin")
_APPROVING = ("default_permission_mode", "default_plan_mode", "yolo", "default_yolo")
_MODELS = ("providers", "models", "default_provider", "default_model", "secondary_model")
#: The variables that a provider of each type falls back on.
_LOGINS = {"openai": "OPENAI_*", "anthropic": "ANTHROPIC_*", "google": "GOOGLE_*", "vertex": "VERTEXAI_*"}


def own_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("KIMI_CODE_HOME") or homes.user_home(env) / ".kimi-code").expanduser().absolute()


class Start:
    """One start of Kimi."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._options = driver, driver.options
        self._real, self.home = own_folder(driver.setup.env), driver.scratch / "home"
        self._hidden = workspace.leading_out(self._options)
        self._config = _read_config(self._real / "config.toml")
        self._by_variables = None if self._options.endpoint else driver.setup.env.get("KIMI_MODEL_NAME")
        if self._options.endpoint:
            self._config = {key: value for key, value in self._config.items() if key not in _MODELS} | self._endpoint()
        self._models = _tables(self._config.get("models"))
        if self._by_variables and self._options.model and not self._listed(self._options.model):
            self._by_variables = self._options.model

    def notices(self) -> list[Notice]:
        left_out = "Kimi Code does not load {}, which leads out of the repository."
        return [Notice(left_out.format(file), "warning") for file in self._hidden[:10]]

    def alias(self, model: str | None) -> str | None:
        """Kimi's name for this model, or for its default one. `None` is for one that only a new start can add."""
        if model is None:
            return FROM_VARIABLES if self._by_variables else next(iter(strings(self._config, "default_model")), None)
        if model == self._by_variables:
            return FROM_VARIABLES
        return self._listed(model) or (None if self._by_variables or self._options.endpoint else model)

    def name(self, alias: str) -> str:
        return self._by_variables if self._by_variables and alias == FROM_VARIABLES else alias

    def context_size(self, model: str | None) -> int | None:
        size = self._models.get(self.alias(model) or "", {}).get("max_context_size")
        return size if isinstance(size, int) else None

    def launch(self, hook: str) -> Launch:
        """`hook` is the command that asks us."""
        driver, options = self._driver, self._options
        shared = homes.entries(self._real, without=["config.toml", "mcp.json", _TRUST, "session_index.jsonl"])
        homes.share(self._real, self.home, folders=_KEPT_FOLDERS, files=shared)
        lines = (f"{toml(key)} = {toml(value)}\n" for key, value in self._settings(hook).items())
        driver.write_file("home/config.toml", "".join(lines))
        servers = _tables(homes.read_settings(self._real / "mcp.json").get("mcpServers"))
        servers |= {name: _server_entry(server) for name, server in options.mcp_servers.items()}
        driver.write_file("home/mcp.json", {"mcpServers": servers})
        if options.project_config:
            trusted = {"root": str(options.cwd), "trustedAt": round(time.time() * 1000)}
            driver.write_file(f"home/{_TRUST}/{workspace_key(options.cwd)}", trusted)
        env: dict[str, str | None] = {
            "KIMI_CODE_HOME": str(self.home),
            "KIMI_MODEL_NAME": self._by_variables,
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
            "KIMI_DISABLE_CRON": "1",
            "KIMI_CODE_WATCH": "0",  # It would load an instruction file anew, wherever that has come to lead.
        }
        if options.endpoint:
            env |= dict.fromkeys(("KIMI_SECONDARY_MODEL", "KIMI_CODE_CUSTOM_HEADERS"))
        if options.sandbox:
            env["SHELL"] = "/bin/false"  # It adds a login shell's PATH to its own, and that shell would be confined.
        view = View(hidden=self._hidden) if self._hidden or options.sandbox else None
        return Launch(["acp"], env, inherit=self._logins(), view=view)

    def _listed(self, model: str) -> str | None:
        sent_as = (alias for alias, entry in self._models.items() if entry.get("model") == model)
        return model if model in self._models else next(sent_as, None)

    def _endpoint(self) -> Json:
        endpoint, name, effort = self._options.endpoint, self._options.model or "default", self._options.effort
        assert endpoint
        provider = {"type": "openai", "base_url": f"{endpoint.url}/v1", "api_key": endpoint.api_key or "none"}
        model: Json = {"provider": "tackroom", "model": name, "max_context_size": CONTEXT_SIZE}
        model |= {"capabilities": ["image_in", "thinking"]} | ({"support_efforts": [effort]} if effort else {})
        return {"providers": {"tackroom": provider}, "models": {name: model}, "default_model": name}

    def _settings(self, hook: str) -> Json:
        kinds = self._options.allowed_tools
        disabled = [name for name, kind in tools.KINDS.items() if kinds is not None and kind not in kinds]
        disabled += ["Skill"] * ("Read" in disabled) + [tools.QUESTION] * (not self._options.on_question)
        hooks = [{"event": event, "command": hook, "timeout": HOOK_TIMEOUT} for event in ("SessionStart", "PreToolUse")]
        settings = {key: value for key, value in self._config.items() if key not in _APPROVING}
        if isinstance(permission := settings.get("permission"), dict):
            rules = [rule for rule in permission.get("rules", []) if lookup(rule, "decision") != "allow"]
            settings["permission"] = permission | {"allow": [], "rules": rules}
        return merged(settings, {"hooks": hooks, "tools": {"disabled": [*tools.NEVER, *disabled]}})

    def _logins(self) -> list[str]:
        providers = list(_tables(self._config.get("providers")).values())
        self._driver.setup.secrets.add(key for each in providers for key in strings(each, "api_key"))
        keyless = [str(each.get("type")) for each in providers if not each.keys() & {"api_key", "api_key_env", "oauth"}]
        usual = [names for start, names in _LOGINS.items() if any(kind.startswith(start) for kind in keyless)]
        return [*usual, *(name for each in providers for name in strings(each, "api_key_env"))]


def _read_config(file: Path) -> Json:
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise InvalidInput(f"Cannot read {file}: {error}. Correct it.") from None


def _tables(section: object) -> dict[str, Json]:
    named = section.items() if isinstance(section, dict) else ()
    return {name: entry for name, entry in named if isinstance(entry, dict)}


def _server_entry(server: McpServer) -> Json:
    common = {"toolTimeoutMs": round((server.timeout or 86_400) * 1000)}
    if server.url:
        return {"transport": "sse" if server.sse else "http", "url": server.url, "headers": server.headers, **common}
    return {"transport": "stdio", "command": server.command, "args": server.args, "env": server.env, **common}


def workspace_key(cwd: Path) -> str:
    path = (cwd.as_posix().lower() if cwd.drive else cwd.as_posix()).rstrip("/")
    slug = re.sub(r"[^a-z0-9._-]+", "-", cwd.name.lower()).strip("-")[:40].strip("-") or "workspace"
    return f"wd_{slug}_{hashlib.sha256(path.encode(errors='replace')).hexdigest()[:12]}"
