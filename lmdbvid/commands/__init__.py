"""What users call: short functions over sources and edits."""
