"""From a row of a pack to a sample."""
