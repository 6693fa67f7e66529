"""Shows a turn on a terminal, and asks the person there before the agent acts.

terminal = Terminal()
await terminal.show(tackroom.stream("claude", "Fix the test", permissions=terminal.approve))
"""

# The command prints its errors with `_text`, which must not cost it the import of rich.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._terminal import Terminal

__all__ = ["Terminal"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tackroom.terminal' has no attribute {name!r}")
        from ._terminal import Terminal

        return Terminal
