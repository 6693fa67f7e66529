"""Agents that need nothing installed: one that plays a script, and one that replays a recording."""
