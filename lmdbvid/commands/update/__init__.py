"""`annotate(update=True)`: changing some columns of some rows of a split."""
