"""A host runs any number of actors, with one queue of turns, one commit and one outbox."""
