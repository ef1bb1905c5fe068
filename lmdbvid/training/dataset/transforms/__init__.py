"""Running a dataset's `transform`."""
