"""The format on disk: catalogues, byte sources, tables and manifests. Knows nothing of codecs."""
