"""All agents in one process: hosts on a wire and a disk in memory, and faults that a seed replays."""
