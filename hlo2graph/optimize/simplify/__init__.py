"""Rules that leave the same ops, but fewer of them or in one form."""
