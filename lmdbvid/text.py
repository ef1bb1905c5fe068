"""Showing text that came from users' files."""


def printable(text: str) -> str:
    """With control characters and undecodable bytes escaped, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
