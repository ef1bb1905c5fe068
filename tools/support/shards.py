"""Shards, as WebDataset and Hugging Face's `datasets` write them."""

import io
import json
import tarfile
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write_tar(path, members):
    """`members` are (name, text or bytes). A fractional time gives each a PAX header, as WebDataset does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as tar:
        for name, content in members:
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5
            tar.addfile(info, io.BytesIO(data))
    return path


def embedded(files):
    return pa.array([{"bytes": data, "path": None} for data in files], MEDIA)


def write_parquet(path, columns, features=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


def wav_bytes(samples=4000):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((np.sin(np.arange(samples) / 5) * 9000).astype("<i2").tobytes())
    return buffer.getvalue()
