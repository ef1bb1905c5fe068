"""Packs at a URL."""
