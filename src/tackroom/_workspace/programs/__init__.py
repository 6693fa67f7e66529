"""Code that the user's Python runs, not ours. It needs only the standard library of any Python from 3.8 on."""
