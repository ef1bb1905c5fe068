"""Folders and bytes, on a disk or at a URL. It knows nothing of packs."""
