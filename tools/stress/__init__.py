"""The trials of docs/reliability.md."""
