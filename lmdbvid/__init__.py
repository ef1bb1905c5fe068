"""Pack videos and images into LMDB, and train on exact clips, fast and in flat memory."""

import lazy_loader

__version__ = "0.2.0"

# __init__.pyi lists the exports. Each is imported at first use, so that packing and `Store` never load
# torch, and `--help` loads nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
