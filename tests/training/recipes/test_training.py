"""Whole training runs, on two ranks."""

import json
import subprocess

import pytest

from lmdbvid import EpochSampler
from tools.support.commands import LOOPBACK, free_port, kill_tree, python, running
from tools.support.media import write


def test_the_example_learns_and_resumes_with_the_same_batches(tmp_path):
    command = ["examples/train.py", tmp_path, "--clips", 96, "--epochs", 30]
    *whole, accuracy = python(*command).splitlines()
    assert float(accuracy.split()[1].rstrip("%")) > 90
    (tmp_path / "last.pt").unlink()
    with running(*command, stdout=subprocess.PIPE, text=True) as process:
        before = [process.stdout.readline().rstrip() for _ in range(5)]
        kill_tree(process)
    after = python(*command[:-1], 8).splitlines()[:-1]
    assert before == whole[:5]
    assert 0 < len(after) <= 20
    assert after == whole[24 - len(after) : 24]


START = """
import json, sys, torch, torch.distributed as dist, lmdbvid
torch.multiprocessing.set_start_method("fork")  # so the script needs no guard
dataset = lmdbvid.LMDBVideoDataset(sys.argv[1], frames=2)
seen = [[], [], []]
def report():
    dist.all_gather_object(everyone := [None, None], seen)
    if dist.get_rank() == 0:
        print(json.dumps(everyone))
"""
LOOPS = {
    "accelerate": """
from accelerate import Accelerator
accelerator = Accelerator(cpu=True)
loader = lmdbvid.ClipLoader(dataset, 2, shuffle=True, workers=1, device=accelerator.device)
model, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
for epoch in seen:
    for batch in loader:
        epoch += batch["index"].tolist()
report()
""",
    "lightning": """
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def train_dataloader(self):
        return lmdbvid.ClipLoader(dataset, 2, shuffle=True, workers=1)
    def training_step(self, batch):
        seen[self.current_epoch] += batch["index"].tolist()
        return self.layer(torch.ones(1)).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
    def on_train_end(self):
        report()
lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, barebones=True).fit(Module())
""",
    "torch": """
loader = lmdbvid.ClipLoader(dataset, 2, shuffle=True, workers=1)
dist.init_process_group("gloo")
for epoch in seen:
    epoch += [index for batch in loader for index in batch["index"].tolist()]
report()
dist.destroy_process_group()
""",
}


@pytest.mark.parametrize("framework", LOOPS)
def test_under_torchrun_each_rank_gets_its_half_once(framework, packed, tmp_path):
    pytest.importorskip(framework)
    script = write(tmp_path / "job.py", START + LOOPS[framework])
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    output = python(*torchrun, "--master-port", free_port(), script, packed, env=LOOPBACK, cwd=tmp_path)
    for rank, epochs in enumerate(json.loads(output.splitlines()[-1])):
        sampler = EpochSampler(10, rank=rank, world_size=2)
        assert epochs == [list(sampler) for _ in range(3)]
