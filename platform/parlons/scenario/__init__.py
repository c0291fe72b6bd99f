"""Scenario files: which agents there are, and their settings."""
