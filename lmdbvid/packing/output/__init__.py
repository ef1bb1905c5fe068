"""Where one run puts what it has packed: a file on a disk, or several at a URL."""
