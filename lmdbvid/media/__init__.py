"""Index, plan, decode, convert and transcode. Knows nothing of LMDB."""
