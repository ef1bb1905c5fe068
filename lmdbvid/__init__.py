"""Pack videos and images into LMDB, and train on exact clips, fast and in flat memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DamagedPackError, InputError, LMDBVidError, MediaError, PackError

if TYPE_CHECKING:
    from .packing.annotate import annotate
    from .packing.pack import import_lmdb, pack
    from .packing.shards import finish
    from .sources.item import Item
    from .store.merge import merge
    from .store.store import Store
    from .store.unpack import unpack
    from .store.verify import verify
    from .store.video import Video
    from .training.buckets import Buckets, BucketSampler
    from .training.crops import CenterCrop, Crop, RandomCrop, RandomResizedCrop, Resize
    from .training.dataset import LMDBVideoDataset
    from .training.image_folder import LMDBImageFolder
    from .training.loader import ClipLoader
    from .training.pickers import Clip, Segments
    from .training.sampler import EpochSampler
    from .training.sound import Audio
    from .training.weighted import WeightedSampler
    from .training.windows import Windows
    from .viewer.show import show

__version__ = "0.1.0"

# Imported at first use, so that packing and `Store` never load torch, and `--help` loads nothing.
_LAZY = {
    "packing.annotate": ["annotate"],
    "packing.pack": ["import_lmdb", "pack"],
    "packing.shards": ["finish"],
    "sources.item": ["Item"],
    "store.merge": ["merge"],
    "store.store": ["Store"],
    "store.unpack": ["unpack"],
    "store.verify": ["verify"],
    "store.video": ["Video"],
    "training.buckets": ["BucketSampler", "Buckets"],
    "training.crops": ["CenterCrop", "Crop", "RandomCrop", "RandomResizedCrop", "Resize"],
    "training.dataset": ["LMDBVideoDataset"],
    "training.image_folder": ["LMDBImageFolder"],
    "training.loader": ["ClipLoader"],
    "training.pickers": ["Clip", "Segments"],
    "training.sampler": ["EpochSampler"],
    "training.sound": ["Audio"],
    "training.weighted": ["WeightedSampler"],
    "training.windows": ["Windows"],
    "viewer.show": ["show"],
}

__all__ = [
    "Audio",
    "BucketSampler",
    "Buckets",
    "CenterCrop",
    "Clip",
    "ClipLoader",
    "Crop",
    "DamagedPackError",
    "EpochSampler",
    "InputError",
    "Item",
    "LMDBImageFolder",
    "LMDBVidError",
    "LMDBVideoDataset",
    "MediaError",
    "PackError",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Segments",
    "Store",
    "Video",
    "WeightedSampler",
    "Windows",
    "annotate",
    "finish",
    "import_lmdb",
    "merge",
    "pack",
    "show",
    "unpack",
    "verify",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
