"""Rows as a table: for numpy, for Arrow, and for conditions in SQL."""
