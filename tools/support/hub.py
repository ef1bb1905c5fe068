"""A mock of the Hugging Face hub. Its one dataset, me/clips, is private, and has the files of a WebServer."""

import base64
import hashlib
import json
import re
import urllib.parse

TOKEN = "hf_s3cr3t"
_REVISION = "(?:main|refs/pr/1)"
_API = "/api/datasets/me/clips"


class Hub:
    """It is a WebServer's `interfere`. It redirects to `files`, signing for the Range that it was asked for.

    Raise `signature` to make all redirects expire.
    """

    def __init__(self, files):
        self.files, self.signature, self.resolves = files, 1, 0
        files.interfere = self._check_signature

    def _check_signature(self, handler):
        query = dict(urllib.parse.parse_qsl(handler.path.partition("?")[2]))
        wanted = handler.headers.get("Range")
        is_valid = query.get("signature") == str(self.signature) and query.get("range", wanted) == wanted
        return not is_valid and handler.reply(403)

    def __call__(self, handler):
        path = urllib.parse.unquote(handler.path.partition("?")[0])
        if handler.headers.get("Authorization") != f"Bearer {TOKEN}":
            return handler.reply(401, {"X-Error-Code": "RepoNotFound"})
        if re.fullmatch(f"{_API}(/revision/{_REVISION})?", path):
            return handler.reply_json({"id": "me/clips"})
        if found := re.fullmatch(f"/datasets/me/clips/resolve/{_REVISION}/(.*)", path):
            return self._resolve(handler, found[1])
        if found := re.fullmatch(f"{_API}/tree/{_REVISION}/?(.*)", path):
            if not (folder := self.files.root / found[1]).is_dir():
                return handler.reply(404, {"X-Error-Code": "EntryNotFound"})
            return handler.reply_json([self._entry(one) for one in folder.iterdir()])
        if re.fullmatch(f"{_API}/paths-info/{_REVISION}", path):
            asked = [self.files.root / name for name in urllib.parse.parse_qs(handler.body.decode())["paths"]]
            return handler.reply_json([self._entry(one) for one in asked if one.exists()])
        if path == f"{_API}/preupload/main":
            plainly = {"uploadMode": "regular", "shouldIgnore": False}
            return handler.reply_json({"files": [one | plainly for one in json.loads(handler.body)["files"]]})
        if path == f"{_API}/commit/main":
            return self._commit(handler)
        return handler.reply(404, {"X-Error-Code": "RevisionNotFound"})

    def _resolve(self, handler, name):
        self.resolves += 1
        if not (self.files.root / name).is_file():
            return handler.reply(404, {"X-Error-Code": "EntryNotFound"})
        query = urllib.parse.urlencode(
            {"signature": self.signature, "range": handler.headers.get("Range", "")}
        )
        return handler.reply(302, {"Location": f"{self.files.url}/{urllib.parse.quote(name)}?{query}"})

    def _entry(self, path):
        data = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": str(path.relative_to(self.files.root)),
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }

    def _commit(self, handler):
        for line in map(json.loads, handler.body.splitlines()):
            path = self.files.root / line["value"].get("path", "")
            if line["key"] == "file":
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(base64.b64decode(line["value"]["content"]))
            elif line["key"] == "deletedFile":
                if not path.exists():
                    return handler.reply(404, {"X-Error-Code": "EntryNotFound"})
                path.unlink()
        place = f"http://{handler.headers['Host']}/datasets/me/clips/commit/{'0' * 40}"
        return handler.reply_json({"commitUrl": place, "commitOid": "0" * 40})
