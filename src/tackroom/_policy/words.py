"""What a session allows, in words for the model, which would otherwise spend its turn finding out."""

from .._options import TOOL_SERVER, Options, Sandbox
from .._permissions import unwrap
from .paths import own_files

_PRESETS = {
    "deny": "You may read and search the working folder. Anything else will be refused",
    "read-only": "You may read and search the working folder. Any change, and anything else, will be refused",
    "edit": "You may read, search and edit files in the working folder. Anything else will be refused",
}
_CONFINED = {
    "read-only": "You may read the working folder and run any command, but you cannot change its files",
    "edit": "You may read and edit files in the working folder, and run any command",
    "allow": "You may use every tool",
}
_ASKING = "You may read and search the working folder. Anything else needs approval, which may be refused"


def note(text: str) -> str:
    """Words of ours among the caller's. The test kit knows them by their tag."""
    return f"<session-note>\n{text.replace('</session-note>', '')}\n</session-note>"


def limits_in_words(options: Options) -> str:
    """Nothing for a session that has no limits. It depends only on what is fixed at launch."""
    layers, otherwise = unwrap(options.permissions)
    allow, deny = ([rule for layer in layers for rule in getattr(layer, kind)] for kind in ("allow", "deny"))
    if (otherwise == "allow" and not deny and not options.sandbox) or options.allowed_tools == frozenset():
        return ""
    known = _PRESETS | (_CONFINED if options.sandbox else {"allow": _CONFINED["allow"]})
    lines = [(_ASKING if callable(otherwise) else known.get(otherwise, _ASKING)) + "."]
    if options.allowed_tools:
        lines.append(f"Of your own tools, you have only these kinds: {', '.join(sorted(options.allowed_tools))}.")
    if options.tools and otherwise != "allow":
        lines.append(f"You may call the tools of the {TOOL_SERVER} server.")
    if allow:
        lines.append(f"These rules allow more: {'; '.join(allow)}.")
    if any(rule.strip().lower().startswith("shell:") for rule in allow) and not options.sandbox:
        lines.append("Write such a command plainly. It may be piped into head, tail, grep, sort, uniq, cut, wc or cat.")
    if deny:
        lines.append(f"These are always refused: {'; '.join(deny)}.")
    if options.sandbox:
        lines += _sandbox(options.sandbox)
        if own := own_files(options.cwd, options.sandbox.write):
            lines.append(f"These run this session, and are read-only too: {', '.join(map(str, own))}.")
    return "The limits of this session, which you should work within and not around:\n" + "\n".join(lines)


def _sandbox(sandbox: Sandbox) -> list[str]:
    hosts = ["*"] if sandbox.network is True else sandbox.network or ()
    reach = "any host" if "*" in hosts else ", ".join(hosts)
    return [
        "Commands run in a sandbox. They see the working folder, the system and its toolchains, and can write only the "
        "working folder, $TMPDIR and caches. A server that one command starts in the background answers the next.",
        *(
            f"You may also {name} {', '.join(map(str, paths))}."
            for name, paths in (("read", sandbox.read), ("write", sandbox.write))
            if paths
        ),
        f"Through the proxy that is set, they can reach {reach}." if hosts else "They have no network.",
        ".git, .env and the settings of agents and editors are read-only, and those that are absent show as empty. "
        "So git can show status, diffs and logs, but add, commit and stash fail: leave changes uncommitted.",
    ]
