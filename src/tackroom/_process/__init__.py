"""Child processes that cannot outlive us, and the lines they print. Nothing here knows an agent."""
