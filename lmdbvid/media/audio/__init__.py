"""Sound: its packets are kept as they are, so that any span can be decoded."""
