"""A folder that `unpack` wrote, as the source of a pack."""
