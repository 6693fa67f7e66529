"""One translator for each wire protocol, on a shared `Driver` that owns the process."""
