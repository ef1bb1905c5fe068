"""Datasets in the layouts that they are published in: what `import` reads."""
