"""What is said: messages, contents, conditions and protocol tables. No I/O."""
