"""The HTTP API, the web page and the ACP server."""
