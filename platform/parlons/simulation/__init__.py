"""All agents in one process: a virtual clock, mail in memory, and faults that a seed replays."""
