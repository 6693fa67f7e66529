"""Sessions and their turns, on whichever driver an agent has."""
