"""The Agent Client Protocol, which several built-in agents and any `AcpAgent` speak."""
