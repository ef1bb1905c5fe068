"""Putting files and manifests into an object store."""
