"""Requests that add to counters while everything around them fails. Run `python -m faults --help` in benchmarks/."""
