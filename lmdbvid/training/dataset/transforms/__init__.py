"""Running the transforms of a dataset and of its views."""
