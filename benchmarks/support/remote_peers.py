"""Other ways to train from S3. Each gives (number, file) for a shuffled epoch, and torchcodec decodes it."""

from __future__ import annotations

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lmdbvid import LMDBVideoDataset
from lmdbvid.compat import batched

from . import peers
from .loose import LooseFiles

Files = Iterator[tuple[int, Any]]
GROUP, GROUPS_AHEAD = 16, 4  # so 64 files are on their way

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # or importing it may ask PyPI


def write_layouts(files: list[Path], folder: Path) -> None:
    """The same files in each peer's layout. Call it in a child process: after it, Lance cannot be forked."""
    import lance
    import pyarrow
    from litdata.streaming import Cache

    for name in ("files", "litdata"):
        (folder / name).mkdir(parents=True)
    chunks = Cache(str(folder / "litdata"), chunk_bytes="64MB")
    for number, file in enumerate(files):
        os.link(file, folder / "files" / f"{number}.mp4")
        chunks[number] = {"number": number, "file": file.read_bytes()}
    chunks.done()
    chunks.merge()
    blobs = lance.blob_array([file.read_bytes() for file in files])
    rows = pyarrow.table([blobs], schema=pyarrow.schema([lance.blob_field("file")]))
    lance.write_dataset(rows, folder / "lance", data_storage_version="2.2")


def _shuffled(count: int) -> list[int]:
    return np.random.default_rng(0).permutation(count).tolist()


def _fetched_ahead(count: int, fetch: Callable[[list[int]], list[bytes]]) -> Files:
    with ThreadPoolExecutor(GROUPS_AHEAD) as threads:
        groups: deque[Any] = deque()
        for numbers in batched(_shuffled(count), GROUP):
            groups.append((numbers, threads.submit(fetch, list(numbers))))
            if len(groups) > GROUPS_AHEAD:
                numbers, future = groups.popleft()
                yield from zip(numbers, future.result(), strict=True)
        for numbers, future in groups:
            yield from zip(numbers, future.result(), strict=True)


def fsspec_files(url: str, count: int) -> Files:
    """As torchcodec's manual has it. One file after the other is slow, so it gets a part of the epoch."""
    import fsspec

    for number in _shuffled(count)[: 6 * GROUP]:
        with fsspec.open(f"{url}/files/{number}.mp4") as file:
            yield number, file


def fsspec_ahead(url: str, count: int) -> Files:
    import s3fs

    bucket = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": GROUP * GROUPS_AHEAD})

    def fetch(numbers: list[int]) -> list[bytes]:
        # With a start, s3fs does not first ask for the size.
        return bucket.cat_ranges([f"{url}/files/{number}.mp4" for number in numbers], 0, None)

    return _fetched_ahead(count, fetch)


def lance_blobs(url: str, count: int) -> Files:
    import lance

    endpoint = os.environ["AWS_ENDPOINT_URL"]
    options = {
        "aws_endpoint": endpoint,
        "aws_metadata_endpoint": endpoint,
        "aws_access_key_id": os.environ["AWS_ACCESS_KEY_ID"],
        "aws_secret_access_key": os.environ["AWS_SECRET_ACCESS_KEY"],
        "aws_region": os.environ["AWS_REGION"],
        "allow_http": "true",
    }
    rows = lance.dataset(f"{url}/lance", storage_options=options)

    def fetch(numbers: list[int]) -> list[bytes]:
        return [data for _, data in rows.read_blobs("file", indices=numbers, preserve_order=True)]

    return _fetched_ahead(count, fetch)


def litdata_chunks(url: str, count: int) -> Files:
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # noqa: SLF001 (it has no option for plain HTTP)
    options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    with tempfile.TemporaryDirectory() as cache:
        for sample in StreamingDataset(f"{url}/litdata", cache, shuffle=True, storage_options=options):
            yield sample["number"], sample["file"]


PEERS = {
    "torchcodec over fsspec files": fsspec_files,
    "the same, with 64 whole files fetched ahead": fsspec_ahead,
    "Lance blobs, 64 fetched ahead": lance_blobs,
    "LitData, which shuffles within chunks of 64 MB": litdata_chunks,
}


class PeerEpoch(torch.utils.data.IterableDataset):
    """The samples of `like`, from the files that `source` gives."""

    def __init__(
        self, source: Callable[[str, int], Files], url: str, like: LMDBVideoDataset, decode: peers.Peer
    ) -> None:
        self._source, self._url, self._file = source, url, None
        self._samples = LooseFiles([Path()] * len(like), like, lambda _, request: decode(self._file, request))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for number, file in self._source(self._url, len(self._samples)):
            self._file = file
            yield self._samples[number]
