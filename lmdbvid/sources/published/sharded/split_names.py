"""What a shard's name says about its split, by the conventions of the Hugging Face Hub."""

from __future__ import annotations

import re
from typing import NamedTuple

_SPLIT_BY_WORD = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_BY_WORD)})(?![a-z])", re.IGNORECASE)
_NUMBERED = re.compile(r"(?P<split>[^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*$")


class ShardPlace(NamedTuple):
    config: str  # the rest of the name that tells datasets apart, as a glob
    split: str | None


def place_of(name: str) -> ShardPlace:
    """Examples:
    "en/extra-00000-of-00002" is the split "extra" of "en/*", and "en/val/0001" the "validation" of that.
    "data/fr_train" is the split "train" of "data/fr_*", and "data/0001" has no split.
    """
    numbered = _NUMBERED.search(name)
    words = list(_SPLIT_WORD.finditer(name))
    # In train/data-00000-of-00002 the folder is the split.
    if numbered and (not words or words[-1].start() >= numbered.start()):
        return ShardPlace(f"{name[: numbered.start()]}*", numbered["split"])
    if words:
        return ShardPlace(f"{name[: words[-1].start()]}*", _SPLIT_BY_WORD[words[-1][1].lower()])
    return ShardPlace(f"{name[: name.rfind('/') + 1]}*", None)
