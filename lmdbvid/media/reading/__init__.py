"""From a track to pixels: which decoder and which writer serve a read, and what is kept after it."""
