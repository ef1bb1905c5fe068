"""ClipLoader, and the threads and processes that work for it."""
