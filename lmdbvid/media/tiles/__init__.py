"""The lossless codec: frames stored decoded, in tiles, so that a crop costs only its own."""
