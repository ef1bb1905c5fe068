"""From what a user names to a `Folder`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .folder import Folder
from .local import LocalFolder
from .url_path import UrlPath
from .urls import Url, is_url

Location = str | os.PathLike[str] | Folder


def open_folder(
    location: Location,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_bytes: int | None = None,
) -> Folder:
    """A local path is read directly, unless `cache_dir` says that it is a slow mount."""
    if isinstance(location, Folder):
        return location
    if not is_url(location):
        path = Path(os.path.realpath(location))
        if cache_dir is None:
            return LocalFolder(path)
        location = f"file://{path}"
    # Here, so that local packs need no HTTP client.
    from .cache import DiskCache
    from .remote import RemoteFolder

    text = location.url.with_secrets() if isinstance(location, UrlPath) else str(location)
    return RemoteFolder(Url(text, storage_options), DiskCache.configured(cache_dir, cache_bytes))
