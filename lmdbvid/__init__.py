"""Pack videos and images into LMDB, and train on exact clips, fast and in flat memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DamagedPackError, InputError, LMDBVidError, MediaError, PackError

if TYPE_CHECKING:
    from .packing.pack import pack
    from .packing.report import PackReport
    from .sources.item import Item
    from .store.store import Store
    from .store.unpack import unpack
    from .store.video import Video
    from .training.crops import CenterCrop, Crop, RandomCrop, RandomResizedCrop, Resize
    from .training.dataset import LMDBVideoDataset
    from .training.loader import ClipLoader
    from .training.pickers import Clip, Segments
    from .training.sampler import EpochSampler

__version__ = "0.1.0"

# Imported at first use, so that packing and `Store` never load torch, and `--help` loads nothing.
_LAZY = {
    "packing.pack": ["pack"],
    "packing.report": ["PackReport"],
    "sources.item": ["Item"],
    "store.store": ["Store"],
    "store.unpack": ["unpack"],
    "store.video": ["Video"],
    "training.crops": ["CenterCrop", "Crop", "RandomCrop", "RandomResizedCrop", "Resize"],
    "training.dataset": ["LMDBVideoDataset"],
    "training.loader": ["ClipLoader"],
    "training.sampler": ["EpochSampler"],
    "training.pickers": ["Clip", "Segments"],
}

__all__ = [
    "CenterCrop",
    "Clip",
    "ClipLoader",
    "Crop",
    "DamagedPackError",
    "EpochSampler",
    "InputError",
    "Item",
    "LMDBVidError",
    "LMDBVideoDataset",
    "MediaError",
    "PackError",
    "PackReport",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Segments",
    "Store",
    "Video",
    "pack",
    "unpack",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
