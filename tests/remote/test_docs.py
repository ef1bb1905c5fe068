"""The code in docs/remote.md runs."""

from tests.doc_blocks import make_inputs, run_blocks
from tools.support.commands import ROOT


def test_the_code_runs(minio, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(make_inputs(tmp_path))
    minio.upload(tmp_path / "videos" / "left", f"{bucket}/videos")
    run_blocks((ROOT / "docs" / "remote.md").read_text().replace("s3://bucket", bucket))
