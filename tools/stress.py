"""Kill packers, damage packs and mutate inputs, and count what happens: python -m tools.stress [--docs]

The exit status is 1 if anything happened that must not.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import numpy as np
import xxhash
from PIL import Image

from benchmarks.common import publish, table
from lmdbvid import Item, LMDBVidError, PackError, Store, annotate, pack, verify
from lmdbvid.storage.format import CHUNK_BYTES, Kind

from .sample_media import panning, scene, write_video

Outcomes = dict[str, Counter[str]]  # by case
FAILURES = ("different", "wrong", "signal", "hang", "crash", "unnoticed")

# The command line, checkpointing so often that a short run meets every state of a long one.
_PACKER = """
import sys
from lmdbvid.cli import main
from lmdbvid.packing import draft, pack
draft._CHECKPOINT_SECONDS = 0.01
print(flush=True)
main(sys.argv[1:])
"""


def content(path: Path) -> list[Any]:
    """All that a reader can get from a pack."""
    store = Store(path)
    found: list[Any] = [store.classes, list(store.keys()), list(store.skipped()), store.splits]
    found.append([store[key].index for key in store.keys()])
    for rows in (store, *map(store.split, store.splits)):
        found.append({name: column.tolist() for name, column in rows.columns().items()})
        for video in rows:
            arrays = [video.stream(name).read() for name in video.streams]
            arrays += [video.timestamps, video.read_audio(), *map(video.read_array, video.arrays)]
            digest = xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in arrays))
            found.append([video.key, video.label, video.meta, digest])
    return found


def sources(folder: Path, count: int, seed: int = 0) -> Path:
    """Videos and images in three classes, and a file that is neither."""
    for number in range(seed, seed + count):
        path = folder / "abc"[number % 3] / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        if number % 4:
            write_video(path.with_suffix(".mp4"), panning(24, (48, 64), seed=number), options={"g": "8"})
        else:
            Image.fromarray(scene(48, 64, np.random.default_rng(number))).save(path.with_suffix(".jpg"))
    (folder / "a" / "notes.txt").write_text("not a video")
    return folder


def _listing(path: Path, folder: Path) -> Path:
    names = sorted(file.relative_to(folder).as_posix() for file in folder.glob("*/*.mp4"))
    path.write_text("path,label,text\n" + "".join(f"{name},{name[0]},about {name}\n" for name in names))
    return path


def _run(arguments: list[Any], stop: tuple[float, int] | None = None) -> tuple[int, float]:
    """The exit status and the seconds of a command. `stop` is when to send it which signal."""
    command = [sys.executable, "-c", _PACKER, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        start = time.monotonic()
        if stop:
            time.sleep(stop[0])
            process.send_signal(stop[1])
        process.communicate(timeout=120)
    return process.returncode, time.monotonic() - start


def _state(path: Path) -> Any:
    try:
        return content(path)
    except PackError as error:
        return None if "unfinished" in str(error) or not (path / "data.mdb").exists() else str(error)


def kills(work: Path, count: int, rng: random.Random) -> Outcomes:
    """After a kill, the path holds the old pack or the new one. The same command then gives the new one."""
    folder, old, output = sources(work / "in", 60), work / "old.lmdb", work / "out.lmdb"
    pack(sources(work / "few", 5), old, progress=False)
    annotate(old, _listing(work / "few.csv", work / "few"), split="extra")
    packing = ["pack", folder, output, "--workers", 2]
    cases = {
        "a new pack": [packing],
        "--overwrite": [[*packing, "--overwrite"]],
        "--append": [[*packing, "--append"]],
        "--annotations": [[*packing, "--annotations", _listing(work / "list.csv", folder)]],
        "--part and finish": [[*packing, "--part", "0/2"], [*packing, "--part", "1/2"], ["finish", output]],
    }
    outcomes: Outcomes = {}
    for number, (name, commands) in enumerate(cases.items()):

        def reset(from_old: bool = name in ("--overwrite", "--append")) -> Any:
            shutil.rmtree(output, ignore_errors=True)
            return content(shutil.copytree(old, output)) if from_old else None

        reset()
        seconds = [_run(command)[1] for command in commands]
        wanted, outcomes[name] = content(output), Counter()
        for _ in range(number, count, len(cases)):
            before, victim = reset(), rng.randrange(len(commands))
            for command in commands[:victim]:
                _run(command)
            while True:  # until the signal meets a process that is still running
                how = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
                kept = work / "kept.lmdb"
                shutil.rmtree(kept, ignore_errors=True)
                if output.exists():
                    shutil.copytree(output, kept)
                if _run(commands[victim], (rng.uniform(0, seconds[victim]), how))[0]:
                    break
                shutil.rmtree(output)
                if kept.exists():
                    shutil.copytree(kept, output)
            between = _state(output)
            statuses = [_run(command)[0] for command in commands[victim:]]
            # A pack that was published just before the kill is "in the way" of its own command.
            resumed = between in (before, wanted) and (between == wanted or not any(statuses))
            outcomes[name]["equal" if resumed and _state(output) == wanted else "different"] += 1
    return outcomes


def _in_a_child(work: Callable[[], int]) -> int:
    if not (child := os.fork()):
        status = 99
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _regions(path: Path) -> dict[str, list[int]]:
    """The file's offsets, by what lies there. Of LMDB's own pages, only bytes in use count."""
    file, data = Store(path)._snapshot.files[0], np.fromfile(path / "data.mdb", np.uint8)
    kinds = np.where(np.convolve(data > 0, np.ones(9), "same") > 0, 2, 3)
    places = [file.value(Kind.PLACE, chunk) for chunk in range(file.header["chunks"])]
    for offset, size, _ in places:
        kinds[offset : offset + size] = 3
    for name in file.header["tables"]:
        for blob in file.table(name).blobs():
            chunk, start = divmod(int(blob.row["position"]), CHUNK_BYTES)
            start, end = places[chunk][0] + start, places[chunk][0] + start + blob.size
            kinds[start:end], kinds[end - int(blob.row["record"]) : end] = 0, 1
    names = ["a byte of the payload", "a byte of a record", "a byte of LMDB's pages or the catalogue"]
    return {name: np.flatnonzero(kinds == kind).tolist() for kind, name in enumerate(names)}


def damage(work: Path, count: int, rng: random.Random) -> Outcomes:
    """Each damaged pack is verified, and then read whole, in a process of its own."""
    folder, good, bad = sources(work / "few", 8), work / "good.lmdb", work / "bad.lmdb"
    items = [
        Item(file.relative_to(folder).as_posix(), file, file.parent.name)
        for file in sorted(folder.glob("*/*"))
    ]
    items.append(
        Item(
            "arrays",
            items[-1].media,
            "a",
            {"text": "hello"},
            {"state": np.arange(24 * 400.0).reshape(24, -1)},
        )
    )
    Image.new("RGB", (2, 2)).save(dot := work / "dot.png")
    items += [Item(f"dots/{n}", dot, "b") for n in range(250)]  # enough for the tree to have branches
    pack(items, good, annotations=_listing(work / "few.csv", folder), progress=False)
    wanted, data, regions = content(good), (good / "data.mdb").read_bytes(), _regions(good)
    bad.mkdir()

    def read() -> int:
        warnings.simplefilter("ignore")
        noticed = True
        with contextlib.suppress(LMDBVidError):
            noticed = bool(verify(bad, progress=False, workers=1).problems)
        try:
            return 0 if content(bad) == wanted else 2
        except LMDBVidError as error:
            return 3 if not noticed else 1 if "bad.lmdb" in str(error) else 4

    names = {0: "right", 1: "clean error", 2: "wrong", 3: "unnoticed", -signal.SIGALRM: "hang"}
    cases = [*regions, "the tail cut"]
    outcomes: Outcomes = {name: Counter() for name in cases}
    for number in range(count):
        changed, case = bytearray(data), cases[number % len(cases)]
        if case in regions:
            changed[rng.choice(regions[case])] ^= rng.choice([0xFF, 1 << rng.randrange(8)])
        else:
            del changed[rng.choice([rng.randrange(len(data)), rng.randrange(len(data) // 4096) * 4096]) :]
        (bad / "data.mdb").write_bytes(changed)
        status = _in_a_child(read)
        outcomes[case][names.get(status, "signal" if status < 0 else "crash")] += 1
    return outcomes


def mutate(data: bytes, rng: random.Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5, 30])):
        size = len(changed) + 1
        at = rng.choice(
            [rng.randrange(size), rng.randrange(min(size, 700)), size - 1 - rng.randrange(min(size, 700))]
        )
        length = rng.choice([1, 1, 2, 4, 64])
        fills = [rng.randbytes(length), bytes(length), b"\xff" * length, b"\x7f\xff\xff\xff"]
        others = [
            b"",
            changed[at : at + length] * 3,
            rng.choice([b'"', b",", b"\n", b"[", b"-", b"1e999", b" "]),
        ]
        changed[at : at + length] = rng.choice(fills * 3 + others)
    return bytes(changed[: rng.randrange(len(changed) + 1)] if rng.random() < 0.1 else changed)


def _media_seeds(folder: Path) -> list[Path]:
    codecs = {"mp4": "libx264", "mkv": "libx265", "webm": "libvpx-vp9", "avi": "mpeg4", "ts": "mpeg2video"}
    options = {"mkv": {"x265-params": "log-level=none:pools=none"}}
    seeds = [
        write_video(
            folder / f"seed.{suffix}", panning(12, (64, 64)), codec=codec, options=options.get(suffix)
        )
        for suffix, codec in codecs.items()
    ]
    with av.open(str(seeds[0])) as silent, av.open(str(folder / "sound.mp4"), "w") as output:
        video, sound = (
            output.add_stream_from_template(silent.streams.video[0]),
            output.add_stream("aac", 16000),
        )
        for packet in (packet for packet in silent.demux() if packet.size):
            packet.stream = video
            output.mux(packet)
        for start in range(0, 6144, 1024):
            frame = av.AudioFrame.from_ndarray(
                np.sin(np.arange(2048, dtype="f4")).reshape(2, -1), "fltp", "stereo"
            )
            frame.sample_rate, frame.pts = 16000, start
            output.mux(sound.encode(frame))
    pictures = [Image.fromarray(pixels) for pixels in panning(3, (40, 48))]
    for suffix in ("jpg", "png", "bmp", "tiff"):
        pictures[0].save(folder / f"seed.{suffix}")
    for suffix in ("gif", "webp"):
        pictures[0].save(folder / f"seed.{suffix}", save_all=True, append_images=pictures[1:], duration=50)
    return sorted(folder.iterdir())


_LISTS = {
    "list.txt": "a/3.mp4 7\nb/1.mp4 0\nc/2.mp4 12\n",
    "dali.txt": "a/3.mp4 0 0.1 0.5\nb/1.mp4 1 0.2 -0.1\n",
    "table.csv": 'path,label,start,end,text\na/3.mp4,x,0.1,0.5,"one, two"\nb/1.mp4,y,,,three\n',
    "kinetics.csv": "label,youtube_id,time_start,time_end,split\nrun,3,0,10,val\nswim,1,417,427,val\n",
    "metadata.jsonl": '{"file_name": "a/3.mp4", "label": 3, "x": [{"y": null}]}\n{"file_name": "1"}\n',
    "ssv2.json": json.dumps([{"id": "1", "label": "a b", "template": "a [x]", "placeholders": ["b"]}] * 2),
    "coco.json": json.dumps(
        {
            "images": [{"id": 4, "file_name": "0.jpg"}],
            "annotations": [{"image_id": 4, "category_id": 13, "bbox": [5, 8, 40, 30]}],
            "categories": [{"id": 13, "name": "sign"}],
        }
    ),
}


def mutations(work: Path, count: int, rng: random.Random) -> Outcomes:
    """Half are media files, of which what is packed is then read; half are lists."""
    seeds, folder = _media_seeds(work / "seeds"), work / "mutated"
    for number in range(count // 2):
        seed, mode = seeds[number // 2 % len(seeds)], ("default", "--keep-damaged")[number % 2]
        (folder / mode).mkdir(parents=True, exist_ok=True)
        (folder / mode / f"{number}{seed.suffix}").write_bytes(mutate(seed.read_bytes(), rng))
    outcomes: Outcomes = {}
    for mode in ("default", "--keep-damaged"):
        report = pack(folder / mode, work / f"{mode}.lmdb", keep_damaged=mode != "default", progress=False)
        counts = outcomes[f"media files, {mode}"] = Counter(refused=report.num_skipped)
        for video in Store(report.path):
            counts["crash" if _in_a_child(lambda video=video: _read(video)) else "taken"] += 1
    target, counts = pack(sources(work / "few", 4), work / "few.lmdb", progress=False).path, Counter()
    for number in range(count - count // 2):
        name = list(_LISTS)[number % len(_LISTS)]
        (work / name).write_bytes(mutate(_LISTS[name].encode(), rng))

        def take(name: str = name) -> int:
            try:
                annotate(target, work / name)
            except LMDBVidError as error:
                return 1 if name in str(error) else 2
            return int(not [video.meta for video in Store(target).split("default")]) * 2

        status = _in_a_child(take)
        counts[{0: "taken", 1: "refused", -signal.SIGALRM: "hang"}.get(status, "crash")] += 1
        if status not in (0, 1):
            print(f"{name} ended with {status}: {(work / name).read_bytes()!r}", file=sys.stderr)
    return outcomes | {"lists": counts}


def _read(video: Any) -> int:
    warnings.simplefilter("ignore")
    for index in (0, video.num_frames // 2, -1):
        video.read([index], size=32)
    video.read_audio(seconds=0.3)
    return 0


TRIALS = {
    "kills": (kills, 200, ["equal", "different"]),
    "damage": (damage, 1000, ["right", "clean error", "signal", "hang", "crash", "wrong", "unnoticed"]),
    "mutations": (mutations, 2000, ["taken", "refused", "hang", "crash"]),
}


def failures(outcomes: Outcomes) -> dict[tuple[str, str], int]:
    """LMDB trusts its own pages, so a signal from those is counted, but is no failure."""
    return {
        (case, what): counts[what]
        for case, counts in outcomes.items()
        for what in FAILURES
        if counts[what] and not (what == "signal" and "LMDB" in case)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"some of {', '.join(TRIALS)}")
    parser.add_argument("--count", type=int, help="default: 200 kills, 1,000 packs and 2,000 inputs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--docs", action="store_true", help="write the results into docs/")
    options, failed = parser.parse_args(), False
    for name in options.trials or TRIALS:
        trial, count, columns = TRIALS[name]
        with tempfile.TemporaryDirectory() as work:
            outcomes = trial(Path(work), options.count or count, random.Random(options.seed))
        rows = [[case, *(counts[column] for column in columns)] for case, counts in outcomes.items()]
        publish("reliability.md", name, table(["", *columns], rows), options.docs)
        failed |= bool(failures(outcomes))
    sys.exit(failed)


if __name__ == "__main__":
    main()
