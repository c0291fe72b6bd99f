"""Sweeps: a scenario run for many settings and seeds, and the tables and the plot that come of it."""
