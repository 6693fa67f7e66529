"""What both of Goose's transports need: its program, its variables and the kinds of its tools."""

from pathlib import Path

from ..._driver import homes
from ..._driver.driver import Driver
from ..._driver.launchers import behind_launcher
from ..._events import ToolKind
from ..._options import Options

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("write", "edit"), "edit"),
    **dict.fromkeys(("tree", "analyze"), "search"),
    "shell": "shell",
    "delegate": "subagent",
}


def program(driver: Driver) -> list[str] | None:
    return behind_launcher(driver.setup.command, "@aaif/goose-acp/bin/goose.mjs", "@aaif/goose-binary-*/bin/goose")


def environment(driver: Driver) -> dict[str, str | None]:
    options = driver.options
    env: dict[str, str | None] = {"GOOSE_DISABLE_SESSION_NAMING": "true", "GOOSE_DEFAULT_EXTENSION_TIMEOUT": "86400"}
    # Otherwise it sits out a rate limit in silence, for up to an hour.
    env["GOOSE_PROVIDER_SKIP_BACKOFF"] = driver.setup.env.get("GOOSE_PROVIDER_SKIP_BACKOFF", "true")
    if endpoint := options.endpoint:
        env |= {"GOOSE_PROVIDER": "openai", "GOOSE_MODEL": "default"}
        env |= {"OPENAI_HOST": endpoint.url, "OPENAI_API_KEY": endpoint.api_key or ""}
        env |= {"OPENAI_BASE_URL": None, "OPENAI_BASE_PATH": "v1/chat/completions"}
    if options.model:
        env["GOOSE_MODEL"] = options.model
    return env | {"GOOSE_PATH_ROOT": str(_root(driver))}


def _root(driver: Driver) -> Path:
    """The user's folders without permission.yaml, whose standing approvals hold in every mode."""
    env, root = driver.setup.env, driver.scratch / "root"
    real = {
        name: Path(env["GOOSE_PATH_ROOT"], name)
        if env.get("GOOSE_PATH_ROOT")
        else Path(env.get(f"XDG_{name.upper()}_HOME") or homes.user_home(env) / usual, "goose")
        for name, usual in (("config", ".config"), ("data", ".local/share"), ("state", ".local/state"))
    }
    config = real.pop("config")
    homes.share(config, root / "config", files=homes.entries(config, without=["permission.yaml", "config.yaml"]))
    if (config / "config.yaml").is_file():  # A copy, since Goose rewrites it when it starts.
        driver.write_file("root/config/config.yaml", (config / "config.yaml").read_bytes())
    for name, folder in real.items():
        folder.mkdir(parents=True, exist_ok=True)
        if not (root / name).exists():
            (root / name).symlink_to(folder, target_is_directory=True)
    return root


def refuses(options: Options) -> dict[str, str]:
    plugins = options.cwd / ".agents/plugins"
    if options.project_config or options.cwd == Path.home() or not plugins.exists():
        return {}
    return {"project_config": f"it would run the hooks in {plugins}: pass project_config=True"}
