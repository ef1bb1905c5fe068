"""What earlier releases wrote and offered. Add to these files, and never change them."""
