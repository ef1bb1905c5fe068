"""Whatever reads a pack and writes: annotate, merge, unpack, verify."""
