"""The sandbox's own processes. Each is run by path, with `python -I -S`, and needs only the standard library."""
