"""Durable actions: what they do is journalled, and after a restart their code is run again on the journal."""
