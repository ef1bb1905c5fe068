"""Every exception that lmdbvid raises.

Each takes one string and nothing else, which is what lets it cross a DataLoader worker intact.
"""

from lmdbvid.text import without_secrets


class LMDBVidError(Exception):
    """The base class."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))  # it may quote whatever was passed, a URL included


class InputError(LMDBVidError, ValueError):
    """An argument or a list file is wrong or ambiguous."""


class MediaError(LMDBVidError):
    """A video or an image cannot be decoded."""


class PackError(LMDBVidError):
    """A pack cannot be opened or written."""


class DamagedPackError(PackError):
    """A pack's bytes are not the ones that were written."""


class StorageError(LMDBVidError):
    """A store refuses a request or does not answer. It is no PackError: the pack may be sound."""


class OutOfRangeError(LMDBVidError, IndexError):
    """An index lies past the end of a pack or of a video."""


class UnknownKeyError(LMDBVidError, KeyError):
    """No video, stream, split or field has this name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes
