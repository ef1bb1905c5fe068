"""One rank of test_frameworks.py: a recipe's whole run, and then a run that is stopped again and again.

torchrun ... run_recipe.py RECIPE FOLDER PACK...
"""

import contextlib
import functools
import gc
import hashlib
import importlib
import json
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

RECIPES = Path(__file__).parents[3] / "examples" / "frameworks"
# By recipe, the class (if any) and the function whose last argument is the training batch.
TAKES_THE_BATCH = {
    "with_lightning": ("Classifier", "training_step"),
    "with_lightning_stock": ("Classifier", "training_step"),
    "with_accelerate": (None, "compute_loss"),
    "with_trainer": ("ClipTrainer", "compute_loss"),
}
# An epoch has 3 steps, and the recipes save at every second. Lightning's also saves when an epoch has ended.
STOP_AFTER_STEPS = [2, 3, 4, 6, 8]


class Stopped(Exception):
    pass


def digest(*tensors):
    return hashlib.sha256(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)).hexdigest()[:16]


def describe(batch):
    return {"keys": batch["key"], "frames": batch["frame_indices"].tolist(), "pixels": digest(batch["video"])}


class Watcher:
    """Notes each training step, and stops a run as a crash does: without a last checkpoint."""

    def __init__(self, recipe):
        self._recipe = recipe
        self._steps = []  # of the current run
        self._last_step = None  # the step that it is to stop after
        class_name, function_name = TAKES_THE_BATCH[recipe.__name__]
        owner = getattr(recipe, class_name) if class_name else recipe
        function = getattr(owner, function_name)

        @functools.wraps(function)
        def watched(*arguments, **options):
            if torch.is_grad_enabled():  # so not in evaluation
                self._before_step(arguments[-1])
            return function(*arguments, **options)

        setattr(owner, function_name, watched)
        register_optimizer_step_post_hook(self._after_step)

    def _before_step(self, batch):
        if self._steps and self._steps[-1]["step"] == self._last_step:
            raise Stopped
        self._steps.append(describe(batch))

    def _after_step(self, optimizer, *_):
        group = optimizer.param_groups[0]
        step = int(optimizer.state[group["params"][0]]["step"])  # AdamW's own count, which is checkpointed
        self._steps[-1] |= {"step": step, "rate": group["lr"], "weights": digest(*group["params"])}

    def run(self, packs, folder, last_step=None):
        self._steps, self._last_step = [], last_step
        with contextlib.suppress(Stopped):
            self._recipe.main(*packs, str(folder))
        gc.collect()  # which ends the run's workers
        dist.barrier()
        return self._steps


def main(name, folder, *packs):
    warnings.filterwarnings("error", module="lmdbvid")
    warnings.filterwarnings("error", ".*left early")
    warnings.filterwarnings("ignore", "lmdbvid was installed without")
    sys.path.insert(0, str(RECIPES))
    watcher, folder = Watcher(importlib.import_module(name)), Path(folder)
    whole = watcher.run(packs, folder / "whole")
    pieces = [watcher.run(packs, folder / "stopped", step) for step in [*STOP_AFTER_STEPS, None]]
    (folder / f"rank{dist.get_rank()}.json").write_text(json.dumps({"whole": whole, "pieces": pieces}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
