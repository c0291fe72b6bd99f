"""Variables and their changes: noticing, undoing, saving and restoring them."""
