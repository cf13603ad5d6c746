"""Choosing the right few tools among thousands."""
