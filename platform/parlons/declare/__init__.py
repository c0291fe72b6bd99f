"""From an agent's class to what the platform needs to know about it."""
