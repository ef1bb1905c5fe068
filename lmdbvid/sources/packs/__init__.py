"""Packs as the source of another, for `merge` and `import`."""
