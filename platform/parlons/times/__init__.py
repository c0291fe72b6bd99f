"""Lengths of time, and the calendar that gives a run its dates. No I/O."""
