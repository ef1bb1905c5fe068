"""The memory that samples are decoded into, and its way between processes."""
