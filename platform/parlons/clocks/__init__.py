"""The virtual clock and the real one, and the event loops that go with them."""
