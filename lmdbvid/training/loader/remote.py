"""Counting what a ClipLoader asks of packs at a URL."""

from __future__ import annotations

from collections import Counter

from lmdbvid.io.folder import Folder
from lmdbvid.training.dataset.wrappers import Parts

# How many samples' bytes each process fetches early. At 240 a second, that is twice two requests of 100 ms.
SAMPLES_AHEAD = 96


def remote_folders(parts: Parts) -> list[Folder]:
    return list(dict.fromkeys(ours.remote_folder for ours in parts.ours if ours.remote_folder))


class TrafficMeter:
    """Counts this process's requests to a dataset's remote packs. Without any, it has no counts."""

    def __init__(self, parts: Parts) -> None:
        self.folders = remote_folders(parts)
        self._last = self._totals()

    def since_last_time(self) -> dict[str, int]:
        last, self._last = self._last, self._totals()
        return {name: total - last[name] for name, total in self._last.items()}

    def _totals(self) -> Counter[str]:
        totals = Counter[str]()
        for folder in self.folders:
            totals.update(vars(folder.traffic))
        return totals
