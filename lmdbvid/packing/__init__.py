"""From Items to a pack."""
