"""Reading a pack: its versions, its tables, and their rows as videos."""
