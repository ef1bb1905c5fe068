"""Video, images and sound, in blobs. Knows nothing of LMDB."""
