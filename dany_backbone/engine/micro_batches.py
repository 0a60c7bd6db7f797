"""Taking a step's batch in several passes, where one pass would not fit in memory.

The gradients add up as they would over that many more ranks, so the recipe keeps its batch, its steps and its schedule.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .batches import Batch
from .fine_tuner import FineTuner

CPU_BUDGET = 3e9
"""Bytes of activations in one pass. It is fixed, so that every machine divides a batch in the same way."""
GPU_SHARE = 0.5
"""Of the memory that the weights and the optimiser leave. A step peaks at about 1.6 times its activations."""
# A gradient and two moments, in float32, and autocast's copy.
BYTES_PER_TRAINED_VALUE = 14


def count_passes(counts: Sequence[int], at_once: float) -> int:
    """The fewest equal passes of at most `at_once` images that each keep the datasets' shares, or else the most."""
    most = math.gcd(*counts)
    return next((n for n in range(1, most) if most % n == 0 and sum(counts) / n <= at_once), most)


def in_passes(batch: Batch, passes: int) -> Iterator[Batch]:
    for number in range(passes):
        yield [{key: values.chunk(passes)[number] for key, values in group.items()} for group in batch]


def images_that_fit(model: FineTuner, trial: Batch) -> float:
    """Judged by what a forward pass over a small batch keeps for the backward pass."""
    device, budget = model.encoder.pos_embed.device, CPU_BUDGET
    if device.type == "cuda":
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        held = sum(parameter.nbytes for parameter in model.parameters()) + BYTES_PER_TRAINED_VALUE * trained
        budget = GPU_SHARE * (torch.cuda.get_device_properties(device).total_memory - held)
    return budget * sum(len(group["image"]) for group in trial) / activation_bytes(model, trial)


def activation_bytes(model: FineTuner, batch: Batch) -> int:
    """The model is left as it was."""
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    statistics = [buffer.clone() for buffer in model.buffers()]
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        model.train()(*model.data_preprocessor.cast_data(batch))
    for buffer, before in zip(model.buffers(), statistics, strict=True):
        buffer.copy_(before)
    for parameter in model.parameters():
        kept.pop(parameter.untyped_storage().data_ptr(), None)
    return max(sum(storage.nbytes() for storage in kept.values()), 1)
