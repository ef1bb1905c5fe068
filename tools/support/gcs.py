"""A mock of Google Cloud Storage, after the reference of its JSON API. Its one bucket is "b".

No emulator on PyPI or conda-forge honours `ifGenerationMatch`.
"""

import base64
import gzip
import hashlib
import itertools
import json
import re
import threading
import urllib.parse
from typing import NamedTuple


class Stored(NamedTuple):
    data: bytes
    generation: int
    is_gzip: bool = False


class Gcs:
    """It is a WebServer's `interfere`, and takes only requests that have its `token`."""

    def __init__(self, token):
        self.token, self.objects, self._uploads = token, {}, []
        self._generations, self._lock = itertools.count(1_700_000_000_000_000), threading.Lock()

    def __call__(self, handler):
        path, _, query = handler.path.partition("?")
        query = dict(urllib.parse.parse_qsl(query))
        if handler.headers.get("Authorization") != f"Bearer {self.token}":
            return _error(handler, 401, "Request had invalid authentication credentials.")
        if not (found := re.fullmatch(r"(/download|/upload)?/storage/v1/b/b(/o(?:/(.+))?)?", path)):
            return _error(handler, 404, "The specified bucket does not exist.")
        kind, name = found[1], urllib.parse.unquote(found[3] or "")
        with self._lock:
            if kind == "/upload":
                return self._upload(handler, query)
            if not name:
                return handler.reply_json(self._listing(query) if found[2] else {"name": "b"})
            if not (stored := self.objects.get(name)):
                return _error(handler, 404, f"No such object: b/{name}")
            if handler.command == "DELETE":
                del self.objects[name]
                return handler.reply(204)
        return _download(handler, stored) if kind else handler.reply_json(_resource(name, stored))

    def _listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            first, slash, _ = name[len(prefix) :].partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{first}/")
            else:
                items.append(_resource(name, self.objects[name]))
        lists = {"items": items, "prefixes": sorted(folders)}
        return {"kind": "storage#objects"} | {key: value for key, value in lists.items() if value}

    def _upload(self, handler, query):
        if "upload_id" in query:
            return self._upload_chunk(handler, *self._uploads[int(query["upload_id"])])
        if query["uploadType"] == "resumable":
            self._uploads.append((json.loads(handler.body)["name"], query, bytearray()))
            place = f"http://{handler.headers['Host']}{handler.path}&upload_id={len(self._uploads) - 1}"
            return handler.reply(200, {"Location": place})
        boundary = re.search(r'boundary="?([^"]+)', handler.headers["Content-Type"])[1].encode()
        parts = handler.body.split(b"--" + boundary)[1:3]
        about, data = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1][:-1] for part in parts)
        return self._store(handler, json.loads(about)["name"], data, query)

    def _upload_chunk(self, handler, name, query, data):
        first, total = re.fullmatch(
            r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", handler.headers["Content-Range"]
        ).groups()
        data[int(first or len(data)) :] = handler.body
        if total == str(len(data)):
            return self._store(handler, name, bytes(data), query)
        if len(handler.body) % (256 << 10):
            return _error(handler, 400, "A chunk must be a multiple of 256 KiB.")
        return handler.reply(308, {"Range": f"bytes=0-{len(data) - 1}"})

    def _store(self, handler, name, data, query):
        generation = self.objects[name].generation if name in self.objects else 0
        if int(query.get("ifGenerationMatch", generation)) != generation:
            return _error(handler, 412, "At least one of the pre-conditions you specified did not hold.")
        self.objects[name] = Stored(data, next(self._generations))
        return handler.reply_json(_resource(name, self.objects[name]))


def _resource(name, stored):
    return {
        "kind": "storage#object",
        "bucket": "b",
        "name": name,
        "size": str(len(stored.data)),
        "generation": str(stored.generation),
        "etag": f"C{stored.generation:x}=",
        "md5Hash": base64.b64encode(hashlib.md5(stored.data).digest()).decode(),
    }


def _download(handler, stored):
    data, headers = stored.data, {"ETag": f"C{stored.generation:x}="}
    if stored.is_gzip:  # "decompressive transcoding", which ignores Range
        return handler.reply(200, {"x-goog-stored-content-encoding": "gzip"}, gzip.decompress(data))
    if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers.get("Range", ""))):
        return handler.reply(200, headers, data)
    first, last = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
    if first > last:
        return _error(handler, 416, "The requested range cannot be satisfied.")
    headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
    return handler.reply(206, headers, data[first : last + 1])


def _error(handler, status, message):
    return handler.reply_json({"error": {"code": status, "message": message}}, status)
