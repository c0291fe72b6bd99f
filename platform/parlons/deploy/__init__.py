"""Running for real: services, the recorder, the launcher, accounts, a local broker and compose files."""
