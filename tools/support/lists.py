"""A list's rows as they are read, without a pack."""

from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions


def read_rows(path, classes=None, **options):
    """The listing, its rows with their labels as numbers, and its class names."""
    listing = Listing(str(path), ListOptions(**options), classes)
    numbering, _ = listing.numbering([])
    return listing, [listing.finished(row, numbering) for row in listing.rows], numbering.names
