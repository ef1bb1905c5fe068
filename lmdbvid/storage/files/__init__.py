"""Getting at the bytes of a pack's files."""
