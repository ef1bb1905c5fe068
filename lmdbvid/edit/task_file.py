"""A shard's items, on their way from a Dask driver to its task through the pack's unfinished/.

Only a `TaskFile` goes through Dask. It has the secrets of the items' URLs, which are not written to the pack,
and a digest, so that a worker unpickles nothing but what the driver wrote.
"""

from __future__ import annotations

import contextlib
import copyreg
import functools
import hashlib
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from lmdbvid.errors import PackError
from lmdbvid.io.folder import Folder
from lmdbvid.io.urls import Url

from .transaction import ITEMS_SUFFIX, Transaction


class _Secret(NamedTuple):
    """What stands before and after the path of a URL."""

    start: str
    end: str


class TaskFile(NamedTuple):
    stem: str
    digest: str
    secrets: list[_Secret]

    @property
    def name(self) -> str:
        return f"{self.stem}.{self.digest[:16]}{ITEMS_SUFFIX}"

    @classmethod
    def write(cls, transaction: Transaction, stem: str, values: Iterable[Any]) -> TaskFile:
        numbers: dict[_Secret, int] = {}

        def without_secrets(url: Url) -> tuple[Any, ...]:
            secret = _Secret(f"{url.scheme}://{url.authority}", f"?{url.query}" if url.query else "")
            return _with_secrets, (numbers.setdefault(secret, len(numbers)), url.rest)

        temporary = transaction.work / f"{stem}{ITEMS_SUFFIX}-new"
        with open(temporary, "w+b") as file:
            pickler = pickle.Pickler(file)
            pickler.dispatch_table = copyreg.dispatch_table | {Url: without_secrets}
            for value in values:
                pickler.dump(value)
                pickler.clear_memo()
            task_file = cls(stem, _digest_of(file), list(numbers))
        transaction.shared.put(task_file.name, temporary)
        temporary.unlink(missing_ok=True)
        return task_file

    @contextlib.contextmanager
    def read(self, shared: Folder) -> Iterator[Iterator[Any]]:
        try:
            file = shared.stream(self.name)
        except FileNotFoundError:
            raise PackError(
                f"A worker does not see {shared.path}. Every worker needs the folders at the driver's paths, "
                "and the same stores at its URLs."
            ) from None
        with file:
            if _digest_of(file) != self.digest:
                shared.remove(self.name)
                raise PackError(f"{shared.path}/{self.name} was changed. The same command carries on.")
            file.seek(0)
            yield self._values(file)

    def _values(self, file: BinaryIO) -> Iterator[Any]:
        while True:
            try:
                yield _Unpickler(file, self.secrets).load()
            except EOFError:
                return


def _digest_of(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


def _with_secrets(number: int, path: str, *, secrets: list[_Secret]) -> Url:
    secret = secrets[number]
    return Url(secret.start + path + secret.end)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, secrets: list[_Secret]) -> None:
        super().__init__(file)
        self._secrets = secrets

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return functools.partial(found, secrets=self._secrets) if found is _with_secrets else found
