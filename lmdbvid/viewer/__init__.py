"""Seeing data: contact sheets of anything, and the local page."""
