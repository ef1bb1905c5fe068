"""Reading what is not 8-bit RGB: the values of raw streams, and all the bits of deep pictures."""
