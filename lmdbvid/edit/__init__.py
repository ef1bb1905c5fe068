"""Changing a pack. Every change is one edit, which publishes one version."""
