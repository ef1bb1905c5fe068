"""A small model under DistributedDataParallel and mp.spawn, with its memory: python benchmarks/ddp.py"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks.support import peers
from benchmarks.support.common import WORK, figure, publish_measured, save
from benchmarks.support.loose import LooseFiles, repeated
from benchmarks.support.meter import Usage, peak, watch
from lmdbvid import Clip, ClipLoader, EpochSampler, LMDBVideoDataset, RandomResizedCrop, Store, pack, unpack
from tools.sample_media import make_dataset
from tools.support.report import table

LOADERS = {
    "clip": "ClipLoader",
    "stock": "lmdbvid in a stock DataLoader",
    "loose": "PyAV in a stock DataLoader",
    "nvdec": "ClipLoader, decoder='cuda'",
}


def model(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(3, 16, (2, 8, 8), (2, 8, 8)),
        nn.ReLU(),
        nn.Conv3d(16, 32, 3, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    )


def make_loader(
    kind: str, options: argparse.Namespace, scratch: str, device: torch.device
) -> tuple[Any, Any]:
    dataset = LMDBVideoDataset(
        options.pack, frames=Clip(16, stride=4), crop=RandomResizedCrop(224), layout="THWC"
    )
    length = options.batch_size * options.steps * options.ranks
    if kind == "loose":
        dataset = LooseFiles(
            [Path(scratch, "files", key) for key in dataset.store.keys()], dataset, peers.pyav
        )
    epoch = repeated(dataset, length) if len(dataset) < length else dataset
    if kind in ("clip", "nvdec"):
        where = {"device": device} if kind == "clip" else {"decoder": "cuda"}
        loader = ClipLoader(epoch, options.batch_size, shuffle=True, workers=options.workers, **where)
        return loader, loader
    sampler = DistributedSampler(epoch) if kind == "loose" else EpochSampler(epoch)
    keywords = {
        "num_workers": options.workers,
        "persistent_workers": True,
        "pin_memory": device.type == "cuda",
    }
    return DataLoader(epoch, options.batch_size, sampler=sampler, **keywords), sampler


def train(rank: int, kind: str, options: argparse.Namespace, scratch: str) -> None:
    gpu = torch.cuda.device_count() >= options.ranks
    device = torch.device(f"cuda:{rank}" if gpu else "cpu")
    if gpu:
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this machine
    dist.init_process_group(
        "nccl" if gpu else "gloo", f"file://{scratch}/{kind}", rank=rank, world_size=options.ranks
    )
    classes = max(2, len(Store(options.pack).classes))
    network = nn.parallel.DistributedDataParallel(model(classes).to(device))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    loader, sampler = make_loader(kind, options, scratch, device)
    epochs = []
    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        waits, clips = [], 0
        start = asked = time.perf_counter()
        for batch in loader:
            waits.append(time.perf_counter() - asked)
            # Every other pixel, so that on a CPU the model does not dwarf the loader.
            video = batch["video"].to(device, non_blocking=True)[:, :, ::2, ::2].permute(0, 4, 1, 2, 3) / 255
            loss = nn.functional.cross_entropy(network(video), batch["label"].to(device) % classes)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()  # waits for the GPU
            clips, asked = clips + len(video), time.perf_counter()
            if len(waits) == options.steps < len(loader):
                break
        seconds = asked - start
        epochs.append(
            {
                "clips_per_second": clips * options.ranks / seconds,
                "waiting": sum(waits) / seconds,
                "first_batch_seconds": waits[0],
            }
        )
    if rank == 0:
        # Of the whole device, since torch's own count leaves out the context and NVDEC's surfaces.
        free, total = torch.cuda.mem_get_info() if gpu else (0, 0)
        gpu_memory = (total - free) / 1e6 or None
        Path(scratch, f"{kind}.json").write_text(json.dumps({"epochs": epochs, "gpu_mb": gpu_memory}))
    dist.destroy_process_group()


def job(kind: str, options: argparse.Namespace, scratch: str) -> dict[str, Any]:
    mp.spawn(train, (kind, options, scratch), options.ranks)
    return json.loads(Path(scratch, f"{kind}.json").read_text())


def sample_pack() -> Path:
    if not (path := WORK / "ddp" / "sample.lmdb").joinpath("data.mdb").exists():
        pack(make_dataset(path.with_name("videos")), path)
    return path


def plot(traces: dict[str, list[Usage]], options: argparse.Namespace) -> None:
    drawing, axes = figure(1, len(traces), (3.8 * len(traces), 3))
    top = max(usage.rss for trace in traces.values() for usage in trace)
    for axis, (kind, trace) in zip(axes if len(traces) > 1 else [axes], traces.items(), strict=True):
        seconds, private, shared, mapped, tables, rss = zip(*trace, strict=True)
        labels = ["private", "shared memory", "page tables", "mapped files (reclaimable)"]
        axis.stackplot(
            seconds,
            private,
            shared,
            tables,
            mapped,
            labels=labels,
            colors=["#0b6e99", "#e08a1e", "k", "#ddd"],
        )
        axis.plot(seconds, rss, "--", color="#b03030", label="summed RSS (misleading)")
        axis.set(title=LOADERS[kind], xlabel="seconds", ylabel="MB", ylim=(0, 1.05 * top))
    drawing.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    drawing.suptitle(f"{options.ranks} ranks x {options.workers} workers under mp.spawn")
    save(drawing, "ddp.png", options.docs)


def summary(results: dict[str, dict[str, Any]]) -> str:
    rows = []
    for kind, result in results.items():
        later, usage = result["epochs"][1:] or result["epochs"], result["peak_mb"]
        rate, waiting = (
            sum(epoch[name] for epoch in later) / len(later) for name in ("clips_per_second", "waiting")
        )
        firsts = ", ".join(f"{epoch['first_batch_seconds']:.2f}" for epoch in result["epochs"])
        memory = [usage[name] for name in ("private", "shared", "page_tables", "mapped", "rss")]
        rows.append([LOADERS[kind], rate, f"{waiting:.0%}", firsts, *memory, result["gpu_mb"] or "-"])
    head = [
        "loader",
        "clips/s",
        "waiting",
        "first batch of each epoch (s)",
        "private MB",
        "shared",
        "page tables",
    ]
    return table([*head, "mapped files", "summed RSS", "GPU MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", nargs="?", type=Path, help="default: one that is made for the purpose")
    for name, default in {"ranks": 2, "workers": 4, "epochs": 3, "steps": 12, "batch-size": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--loader", choices=LOADERS, action="append", help="default: all; `loose` unpacks the pack"
    )
    parser.add_argument("--json", nargs="?", const="-", metavar="FILE", help="write the results as JSON")
    parser.add_argument("--docs", action="store_true", help="write the results into docs/")
    options = parser.parse_args()
    gpu = torch.cuda.device_count() >= options.ranks
    kinds = options.loader or ["clip", "stock", *["loose"] * (not options.pack), *["nvdec"] * gpu]
    if "nvdec" in kinds and not gpu:
        parser.error("--loader nvdec needs a GPU for each rank")
    options.pack = options.pack or sample_pack()
    results, traces = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        if "loose" in kinds:
            unpack(options.pack, Path(scratch, "files"))
        for kind in kinds:
            result, traces[kind] = watch(job, kind, options, scratch, every=0.5)
            results[kind] = {
                **result,
                "peak_mb": peak(traces[kind])._asdict(),
                "memory": [u._asdict() for u in traces[kind]],
            }
    if options.json == "-":
        print(json.dumps(results))
    else:
        if options.json:
            Path(options.json).write_text(json.dumps(results))
        publish_measured("memory.md", "ddp", summary(results), options.docs)
    if peers.installed("matplotlib"):
        plot(traces, options)
    else:
        print("For a plot of memory over time: pip install matplotlib", file=sys.stderr)


if __name__ == "__main__":
    main()
