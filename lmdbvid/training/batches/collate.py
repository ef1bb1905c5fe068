"""Making torch's `default_collate` stack samples in their batch's own memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._C import _disabled_torch_function_impl
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from lmdbvid.errors import InputError

from .batch import MIN_SHARED_BYTES, Batch


class BatchTensor(torch.Tensor):
    """A tensor that knows its batch. torch picks how to collate and pickle it by this type.

    Whatever is computed from it is an ordinary tensor.
    """

    __torch_function__ = _disabled_torch_function_impl  # type: ignore[assignment]
    batch: Batch
    field: object  # this and the key are for error messages
    key: object

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()


class Ragged(list[Any]):
    """A sample's list, which is batched as it is: torch would transpose lists, or refuse unequal ones."""


class ListedTensor(torch.Tensor):
    """A sample's tensor that is batched as a list, since other samples have more rows or fewer.

    Whatever is computed from it is an ordinary tensor.
    """

    __torch_function__ = _disabled_torch_function_impl  # type: ignore[assignment]

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.detach())

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone().as_subclass(ListedTensor)


_TIED_TYPES = (torch.Tensor, BatchTensor)
_PLAIN_TYPES = (*_TIED_TYPES, ListedTensor)


def is_plain_tensor(value: Any) -> bool:
    """Whether it is a tensor that its bytes, dtype, shape and strides describe in full."""
    return (
        type(value) in _PLAIN_TYPES
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_quantized or value.is_nested)
    )


def tie_to_batch(
    sample: dict[str, Any], batch: Batch, unless: Mapping[str, torch.Size] = {}
) -> dict[str, Any]:
    """The sample with BatchTensors in place of its tensors, except for those with a shape of `unless`."""
    tied, key = dict(sample), sample.get("key")
    for field, value in sample.items():
        if type(value) in _TIED_TYPES and value.shape != unless.get(field) and is_plain_tensor(value):
            tied[field] = _batch_tensor(value, batch, field, key)
    return tied


def tie_all_to_batch(samples: list[Any], batch: Batch) -> list[Any]:
    """In one go: just after each sample's decode, with the processor's caches cold, it is much slower.

    torch collates by the first sample's types. So small tensors like the first's stay as they are, except in
    a DataLoader's worker, which may send them on one by one.
    """
    first = samples[0] if samples and type(samples[0]) is dict and not get_worker_info() else {}
    small = {
        field: value.shape
        for field, value in first.items()
        if is_plain_tensor(value) and value.nbytes * len(samples) < MIN_SHARED_BYTES and value.ndim < 3
    }
    return [
        tie_to_batch(sample, batch, small if row else {}) if type(sample) is dict else sample
        for row, sample in enumerate(samples)
    ]


def _batch_tensor(tensor: torch.Tensor, batch: Batch, field: object, key: object) -> BatchTensor:
    tied = tensor.as_subclass(BatchTensor)
    tied.batch, tied.field, tied.key = batch, field, key
    return tied


def _collate_tensors(rows: Sequence[BatchTensor], *, collate_fn_map: Any = None) -> torch.Tensor:
    first = rows[0]
    shape = first.shape
    for row in rows:
        if not isinstance(row, torch.Tensor):
            raise InputError(
                f"Cannot batch {first.field!r}: it is a tensor for {first.key!r}, and {row!r:.40} for "
                "another row. Give it a tensor as its default, or give the loader a collate_fn."
            )
        if row.shape != shape:
            other_key = row.key if isinstance(row, BatchTensor) else None
            raise InputError(
                f"Cannot batch {first.field!r}: it has shape {tuple(first.shape)} for {first.key!r} and "
                f"{tuple(row.shape)} for {other_key!r}. {_way_to_one_shape(first)}"
            )
    stacked = _stack(rows, first.batch)
    if get_worker_info() and is_plain_tensor(stacked):  # so that a DataLoader's worker sends it our way
        return _batch_tensor(stacked, first.batch, None, None)
    return stacked


def _way_to_one_shape(tensor: BatchTensor) -> str:
    padding = "pad it in a sample_transform, or give the loader a collate_fn."
    if tensor.field == "audio":
        return f"Give the dataset Audio(seconds=...), or {padding}"
    if tensor.ndim < 3:  # such as the embeddings of a text
        return padding.capitalize()
    return (
        "Give clips one size with crop= (such as crop=224) and one length with frames=, and batch latents "
        f"with a BucketSampler and the Buckets that they were made with. Otherwise, {padding}"
    )


def _stack(rows: Sequence[torch.Tensor], batch: Batch) -> torch.Tensor:
    view, first = batch.view_of_rows(rows), rows[0]
    if view is not None:
        return view
    if is_plain_tensor(first) and first.is_contiguous() and first.nbytes * len(rows) < MIN_SHARED_BYTES:
        return torch.stack(list(rows))  # such as the timestamps, which have no place in the batch's memory
    if all(row.dtype == first.dtype and is_plain_tensor(row) for row in rows):
        return batch.copy_of_rows(rows)
    return torch.stack(list(rows))


def _collate_as_list(rows: Sequence[Any], *, collate_fn_map: Any = None) -> list[Any]:
    return [_plain(row) for row in rows]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(one) for one in value]
    if type(value) not in _PLAIN_TYPES:
        return value
    if get_worker_info() and value.nbytes < MIN_SHARED_BYTES:  # torch would open a file for each
        return _batch_tensor(value, Batch(0), None, None)
    return value.as_subclass(torch.Tensor)


default_collate_fn_map[BatchTensor] = _collate_tensors
default_collate_fn_map[Ragged] = default_collate_fn_map[ListedTensor] = _collate_as_list
