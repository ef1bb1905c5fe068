"""A folder whose files have others that belong to them: in parallel folders, or beside them."""
