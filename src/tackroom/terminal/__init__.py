"""Shows a turn on a terminal."""
