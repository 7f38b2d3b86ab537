"""Chooses the names in a written model."""
