"""Python functions served to an agent over loopback MCP, and typed answers."""
