"""The seam between the session and an agent: the base drivers, the sink that they report to, and their helpers."""
