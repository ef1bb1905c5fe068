"""The files of docs/format.md, read and written. It knows nothing of codecs."""
