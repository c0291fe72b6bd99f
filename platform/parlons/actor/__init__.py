"""One agent's life. An actor is handed messages and timers, leaves changes and mail, and does no I/O."""
