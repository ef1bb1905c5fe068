"""Writing sealed files, and publishing them. Reading a pack imports none of this."""
