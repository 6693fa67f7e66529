"""Git: snapshots, private copies and worktrees. Sessions, bots and teams all use this one."""
