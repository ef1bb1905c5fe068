"""Importing LeRobot datasets."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lmdbvid import InputError, LMDBVideoDataset, Store, finish, import_dataset, unpack
from lmdbvid.sources.recognise import open_published
from lmdbvid.sources.source import ImportRequest
from tools.support.media import encode, image_bytes, plain_decode, plain_image, write

LENGTHS = [7, 12, 5]
STARTS = [0, 7, 19]
TASKS = ["pick", "place"]
TOP = "observation.images.top"
PATHS = {
    "v2.1": {
        "data_path": "data/{episode_chunk:03d}/{episode_index:06d}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
    },
    "v3.0": {
        "data_path": "data/{chunk_index:03d}/{file_index:06d}.parquet",
        "video_path": "videos/{video_key}/{file_index}.mp4",
    },
}


def frame_rows(episode):
    return [
        {
            "episode_index": episode,
            "timestamp": frame / 30,
            "task_index": int(episode == 1 and frame >= 6),
            "action": [float(episode), float(frame)],
            "observation.state": [float(-frame)],
            "grid": [[frame] * 3] * 2,
            "done": frame == LENGTHS[episode] - 1,
            "operator": "Ada",
            "phase": f"phase {frame // 4}",
            "side": {"bytes": image_bytes(size=(8, 8), seed=frame), "path": None},
        }
        for frame in range(LENGTHS[episode])
    ]


def write_table(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **options)


def write_videos(root, file, frames):
    options = {"size": (32, 32), "frames": frames, "seed": file}
    encode(root / f"videos/{TOP}/{file}.mp4", options={"g": "5"}, **options)
    encode(root / f"videos/depth/{file}.mp4", "ffv1", pix_fmt="gray12le", **options)


def make_dataset(root, version, **changes):
    depth_info = {"is_depth_map": True, "video.depth_max": 4.0}
    features = {
        TOP: {"dtype": "video"},
        "depth": {"dtype": "video", "info": depth_info},
        "side": {"dtype": "image"},
        "action": {"dtype": "float32"},
    }
    splits = {"train": "0:2", "val": "2:50", "test": "50:60"}
    info = {"codebase_version": version, "fps": 30, "features": features, "splits": splits, **PATHS[version]}
    write(root / "meta/info.json", json.dumps(info | changes))
    episodes = [{"episode_index": n, "length": length, "tasks": ["pick"]} for n, length in enumerate(LENGTHS)]
    tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
    if version == "v2.1":
        write(root / "meta/episodes.jsonl", "\n".join(map(json.dumps, episodes)))
        write(root / "meta/tasks.jsonl", "\n".join(map(json.dumps, tasks)))
        for number, length in enumerate(LENGTHS):
            write_table(root / f"data/000/{number:06d}.parquet", frame_rows(number))
            write_videos(root, number, length)
        return root
    for row, start in zip(episodes, STARTS, strict=True):
        row |= {"data/chunk_index": 0, "data/file_index": 0, "stats/action/min": [0.0]}
        times = {"from_timestamp": start / 30 + 1e-9, "to_timestamp": (start + row["length"]) / 30 - 1e-9}
        for camera in (TOP, "depth"):
            row |= {
                f"videos/{camera}/{k}": v for k, v in (times | {"chunk_index": 0, "file_index": 0}).items()
            }
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", episodes)
    write_table(root / "meta/tasks.parquet", tasks)
    write_table(
        root / "data/000/000000.parquet", [r for n in range(3) for r in frame_rows(n)], row_group_size=10
    )
    write_videos(root, 0, sum(LENGTHS))
    return root


def run(root, **options):
    return import_dataset(root, root.parent / "a.lmdb", workers=1, **options)


@pytest.mark.parametrize("version", PATHS)
def test_episodes_become_items(version, tmp_path):
    root = make_dataset(tmp_path / "robot", version)
    report = run(root)
    store = Store(report.path)
    assert [video.key for video in store] == ["episode_000000", "episode_000001", "episode_000002"]
    for number, (video, length) in enumerate(zip(store, LENGTHS, strict=True)):
        file, first = (number, 0) if version == "v2.1" else (0, STARTS[number])
        frames = slice(first, first + length)
        assert video.streams == [TOP, "depth", "side"]
        assert np.array_equal(video.read(), plain_decode(root / f"videos/{TOP}/{file}.mp4")[frames])
        with av.open(str(root / f"videos/depth/{file}.mp4")) as container:
            container.streams.video[0].thread_count = 1
            codes = [np.frombuffer(f.planes[0], "<u2").reshape(32, -1)[:, :32] for f in container.decode()]
        assert np.array_equal(video.stream("depth").read()[..., 0], codes[frames])
        side = write(tmp_path / "side.png", image_bytes(size=(8, 8), seed=4))
        assert np.array_equal(video.stream("side").read([4])[0], plain_image(side))
        assert video.fps == video.stream("side").fps == 30
        assert video.read_array("action").tolist() == [[number, frame] for frame in range(length)]
        assert video.read_array("grid").shape == (length, 2, 3)
        assert video.read_array("done").dtype == bool

    meta = store[1].meta
    assert (meta["task"], meta["tasks"], meta["operator"]) == ("pick", {"0": "pick", "1": "place"}, "Ada")
    assert meta["phase"][3:5] == ["phase 0", "phase 1"]
    assert meta["depth_scales"]["depth"]["depth_max"] == 4.0
    val = LMDBVideoDataset(report.path, split="val", frames=2, fields=["task"])
    assert (len(val), val[0]["task"]) == (1, "pick")
    for words in ("names episodes 2:50, of which 1 exist", "the task changes", "'phase' is no array"):
        assert words in str(report)


def test_a_part_reads_only_its_own_episodes(tmp_path):
    root = make_dataset(tmp_path / "robot", "v2.1")
    run(root, part="1/3")
    (root / "data/000/000001.parquet").unlink()
    (root / f"videos/{TOP}/1.mp4").unlink()
    run(root, part="0/3")
    run(root, part="2/3")
    report = finish(tmp_path / "a.lmdb")
    assert (len(Store(report.path)), list(report.skipped)) == (3, [])
    assert len(Store(report.path).split("train")) == 2


def test_a_data_file_is_read_once(tmp_path, monkeypatch):
    root = make_dataset(tmp_path / "robot", "v3.0")
    rows, iter_batches = [], pq.ParquetFile.iter_batches

    def counted(*args, **options):
        for batch in iter_batches(*args, **options):
            rows.append(len(batch) if "action" in batch.schema.names else 0)
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    source = open_published(ImportRequest(str(root)))
    assert [len(item.arrays["action"]) for item in source] == LENGTHS
    assert sum(rows) == sum(LENGTHS)
    backwards = [source.load(unit) for unit in reversed(list(source.units()))]
    assert [item.arrays["action"][-1].tolist() for item in backwards] == [[2, 4], [1, 11], [0, 6]]


def test_frames_that_a_video_lacks_cost_that_episode(tmp_path):
    root = make_dataset(tmp_path / "robot", "v3.0")
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    episodes = pq.read_table(path).to_pylist()
    episodes[0]["videos/depth/to_timestamp"] = 6 / 30
    write_table(path, episodes)
    encode(root / f"videos/{TOP}/0.mp4", frames=22, size=(32, 32))
    assert dict(run(root).skipped) == {
        "episode_000000": "stream 'depth': the metadata lists 7 frames, but the video has 6 there",
        "episode_000002": f"stream '{TOP}': the metadata lists 5 frames, but the video has 3 there",
    }


def test_a_missing_or_cut_file_costs_its_episode(tmp_path):
    root = make_dataset(tmp_path / "robot", "v2.1")
    (root / "videos/depth/0.mp4").unlink()
    table = root / "data/000/000002.parquet"
    table.write_bytes(table.read_bytes()[:-50])
    skipped = dict(run(root).skipped)
    assert list(skipped) == ["episode_000000", "episode_000002"]
    assert "cannot be opened" in skipped["episode_000000"]
    assert "000002.parquet is damaged" in skipped["episode_000002"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"codebase_version": "v1.6"}, "reads v2.0, v2.1, v3.0"),
        ({"storage_format": "lance"}, "lance storage"),
        ({"video_path": "../{video_key}.mp4"}, "lies outside it"),
        ({"data_path": "data/{nothing}.parquet"}, "'nothing' is missing"),
        ({"features": {"action": {"dtype": "float32"}}}, "without any camera"),
    ],
)
def test_refusals(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        run(make_dataset(tmp_path / "robot", "v3.0", **changes))


@pytest.mark.parametrize("name", ["lerobot_v21", "lerobot_v30"])
def test_what_lerobot_itself_wrote(corpus, name, tmp_path):
    store = Store(import_dataset(corpus / "datasets" / name, tmp_path / "a.lmdb", workers=1).path)
    assert [video.num_frames for video in store] == [12, 20, 9, 15]
    assert len(store.split("train")) == 4
    for episode, video in enumerate(store):
        frames = np.arange(video.num_frames)
        assert video.read_array("action").tolist() == [[episode, frame] for frame in frames]
        assert (video.fps, type(video.meta["task"])) == (10, str)
        for camera in (TOP, "observation.images.wrist"):
            pixels = video.stream(camera).read()
            assert np.abs(np.median(pixels[:, :, :16], (1, 2, 3)) - (30 + 40 * episode)).max() < 4
            assert np.abs(np.median(pixels[:, :, -16:], (1, 2, 3)) - (20 + 10 * frames)).max() < 4


@pytest.mark.parametrize("options", [{}, {"transcode": True, "codec": "lossless"}])
@pytest.mark.parametrize(
    "change", ["first rows deleted", "rows in the middle deleted", "jitter", "video trimmed too"]
)
def test_a_row_gets_the_frame_at_its_timestamp(change, options, tmp_path):
    root, rows = make_dataset(tmp_path / "in", "v2.1", codebase_version="v2.0"), frame_rows(0)
    frames = {"first rows deleted": range(3, len(rows)), "rows in the middle deleted": [1, 2, 5, 6]}.get(
        change, range(len(rows))
    )
    shift = {"jitter": 0.021, "video trimmed too": 1}.get(change, 0)
    kept = [rows[frame] | {"timestamp": rows[frame]["timestamp"] + shift} for frame in frames]
    write_table(root / "data/000/000000.parquet", kept)
    write(root / "meta/episodes.jsonl", json.dumps({"episode_index": 0, "length": len(kept)}))
    unpack(run(root, **options).path, tmp_path / "files", progress=False)
    for path in (tmp_path / "a.lmdb", import_dataset(tmp_path / "files", tmp_path / "again").path):
        (episode,) = Store(path)
        assert np.array_equal(episode.read(), plain_decode(root / f"videos/{TOP}/0.mp4")[list(frames)])
        assert episode.stream("depth").num_frames == len(kept)
        assert episode.read_array("action")[:, 1].tolist() == list(frames)


def test_an_episode_under_the_wrong_file_and_all_that_is_said_of_it(tmp_path):
    root = make_dataset(tmp_path / "in", "v3.0")
    write_table(root / "data/000/000000.parquet", frame_rows(0) + frame_rows(1))
    write_table(root / "data/000/000001.parquet", [row | {"subtask_index": 1} for row in frame_rows(2)])
    write_table(root / "meta/subtasks.parquet", [{"subtask_index": 1, "subtask": "reach"}])
    write(root / "meta/stats.json", json.dumps({"action": {"mean": [1.0, 2.0]}}))
    write(root / "meta/scores.jsonl", json.dumps({"episode_index": 2, "quality": 0.5}))
    progress = [{"episode_index": 2, "frame_index": n, "progress": n / 2} for n in range(LENGTHS[2])]
    write_table(root / "progress.parquet", progress)
    assert not run(root).skipped and "nothing new" in str(run(root, append=True))
    last = Store(tmp_path / "a.lmdb")[2]
    assert last.read_array("action")[0].tolist() == [2, 0] and last.read_array("progress")[3] == 1.5
    assert {name: last.meta[name] for name in ("subtasks", "quality", "stats", "episode_stats")} == {
        "subtasks": {"1": "reach"},
        "quality": 0.5,
        "stats": {"action": {"mean": [1.0, 2.0]}},
        "episode_stats": {"action": {"min": [0.0]}},
    }
