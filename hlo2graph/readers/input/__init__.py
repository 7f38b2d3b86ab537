"""A user's file before its form is known: its bytes, its text, and the limits on it."""
