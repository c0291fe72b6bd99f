"""A running agent, whatever carries its mail."""
