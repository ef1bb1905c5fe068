"""A sample's context, the memory of batches, and their way between processes."""

import gc
import sys
import threading

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

from lmdbvid import ClipLoader, LMDBVideoDataset
from lmdbvid.training.batches.batch import MIN_SHARED_BYTES, Batch
from lmdbvid.training.batches.pool import Pool, Slot
from lmdbvid.training.batches.transport import SentSlots, deserialize, serialize
from lmdbvid.training.dataset.context import SampleContext, fetch


def lies_in_a_slot(tensor):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "lmdbvid-batch" in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(stop, 16) for start, stop in spans)


def rows_are_not_copied(samples):
    stacked = default_collate(samples)["video"]
    return [row.data_ptr() for row in stacked] == [sample["video"].data_ptr() for sample in samples]


@pytest.mark.parametrize("loader", [DataLoader, ClipLoader])
def test_samples_are_decoded_into_their_batch_even_through_a_wrapper(loader, packed):
    dataset = Subset(LMDBVideoDataset(packed, frames=2), range(6))
    assert list(loader(dataset, 3, collate_fn=rows_are_not_copied)) == [True, True]


def test_the_decoder_reaches_a_wrapped_dataset_only_during_the_fetch(packed):
    class Sevens:
        device = torch.device("cpu")

        def read_into(self, video, outputs):
            for output in outputs:
                output.pixels[...] = 7

    dataset, context = Subset(LMDBVideoDataset(packed, frames=2), [3]), SampleContext(None, None, Sevens())
    assert (fetch(dataset, 0, context, through_user_code=False)["video"] == 7).all()
    assert not (dataset[0]["video"] == 7).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda dataset: ConcatDataset([dataset])])
def test_large_tensors_cross_in_a_slot_and_small_ones_by_value(wrap, packed):
    dataset = wrap(LMDBVideoDataset(packed, frames=2))
    for loader in (DataLoader(dataset, 2, num_workers=1), ClipLoader(dataset, 2, processes=1)):
        batch = next(iter(loader))
        assert lies_in_a_slot(batch["video"])
        assert not lies_in_a_slot(batch["frame_indices"])


def test_a_slot_is_sent_again_only_when_it_has_grown_or_was_replaced():
    sent, slot = SentSlots(), Slot(0)
    assert [sent.descriptor_to_send(slot) for _ in range(2)] == [slot.descriptor, None]
    slot.map_at_least(1 << 20)
    assert [sent.descriptor_to_send(slot) for _ in range(2)] == [slot.descriptor, None]
    other = Slot(0)
    assert [sent.descriptor_to_send(one) for one in (other, slot)] == [other.descriptor, slot.descriptor]


def test_batches_that_grow_arrive_whole(packed):
    dataset = LMDBVideoDataset(packed, frames=lambda video, rng: range(1 + 3 * video.index))
    for loader in (DataLoader(dataset, num_workers=1), ClipLoader(dataset, workers=2, processes=2)):
        for index, batch in enumerate(loader):
            assert torch.equal(batch["video"][0], dataset[index]["video"])


def test_a_slot_is_free_once_both_sides_let_go():
    pool, released = Pool(1), []
    slot = pool.take()
    serialized = serialize({"large": torch.arange(MIN_SHARED_BYTES)}, Batch(1, slot))
    assert pool.take(grow=False) is None
    value = deserialize(serialized, slot.memory, lambda: released.append(True))
    assert torch.equal(value["large"], torch.arange(MIN_SHARED_BYTES))
    assert (pool.take(grow=False), released) == (None, [])
    del value
    assert (pool.take(grow=False), released) == (slot, [True])


def test_a_value_that_cannot_be_pickled_does_not_hold_its_slot():
    pool = Pool(1)
    with pytest.raises(TypeError, match="pickle"):
        serialize([torch.arange(MIN_SHARED_BYTES), threading.Lock()], Batch(1, pool.take()))
    gc.collect()
    assert pool.take(grow=False)


def test_samples_that_were_loaded_before_the_fork_cross_from_a_worker(packed):
    dataset = LMDBVideoDataset(packed, frames=2)
    cached = next(iter(DataLoader(dataset, 3, collate_fn=list)))
    (batch,) = DataLoader(cached, 3, num_workers=1, multiprocessing_context="fork")
    assert torch.equal(batch["video"], torch.stack([dataset[index]["video"] for index in range(3)]))


def test_what_was_prefetched_for_another_epoch_is_not_loaded():
    loaded, may_go_on = [], threading.Event()

    class Slow(list):
        def __getitem__(self, index):
            loaded.append(index)
            if index == 1:
                may_go_on.wait()
            return index

    with ClipLoader(Slow(range(50)), workers=1, processes=0, prefetch=20) as loader:
        next(iter(loader))
        threading.Timer(1, may_go_on.set).start()
        loader.load_state_dict({"epoch": 5, "position": 0, "seed": 0, "size": 50})
        assert set(loaded) <= {0, 1}
