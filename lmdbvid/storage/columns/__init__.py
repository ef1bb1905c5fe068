"""Columns: values by row, in sealed files that later files can override in part."""
