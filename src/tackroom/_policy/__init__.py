"""Decides permission requests, the same way whichever agent sent them."""
