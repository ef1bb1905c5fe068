"""What a split's name says that it is for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from lmdbvid.errors import InputError

TRAIN = "train"
PURPOSE_BY_WORD = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
PURPOSE_WORD = re.compile(rf"(?<![a-z])({'|'.join(PURPOSE_BY_WORD)})(?![a-z])", re.IGNORECASE)
_FOLDER = re.compile(rf"({'|'.join(PURPOSE_BY_WORD)})[-_ ]?([0-9]*|set|data)", re.IGNORECASE)


def purpose_of(name: str) -> str | None:
    """Such as "validation" for "fold1_val". None for "clips", and for "train+val", which is both."""
    purposes = {PURPOSE_BY_WORD[word.lower()] for word in PURPOSE_WORD.findall(name)}
    return None if not purposes or (TRAIN in purposes and len(purposes) > 1) else min(purposes)


def are_mixed(names: Iterable[str]) -> bool:
    """Whether some are for training, and others are held out."""
    purposes = set(map(purpose_of, names)) - {None}
    return TRAIN in purposes and len(purposes) > 1


def are_split_folders(names: Sequence[str]) -> bool:
    """Whether folders that lie side by side are splits. Among classes, "train" is a vehicle."""
    plain = [name for name in names if _FOLDER.fullmatch(name)]
    is_all = bool(names) and all(map(purpose_of, names))
    return are_mixed(plain) or (is_all and (len(plain) == len(names) or are_mixed(names)))


def check_name(split: object) -> str:
    if not isinstance(split, str) or not split:
        raise InputError(f"A split's name must be a string that is not empty, not {split!r}.")
    return split
