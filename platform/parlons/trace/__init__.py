"""The trace: one SQLite file per run."""
