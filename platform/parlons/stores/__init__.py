"""Where a host saves: a SQLite file, or a disk in memory."""
