"""Parlons: agents that explain what they can do."""
