"""Workers that take the board's tasks through a worktree, checks, review and merge."""
