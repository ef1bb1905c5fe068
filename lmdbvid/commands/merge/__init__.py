"""`merge`: copying packs, or a part of them, into one."""
