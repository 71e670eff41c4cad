"""Keeping a GPU from waiting."""

from contextlib import AbstractContextManager

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def send(values: Tensor | ArrayLike, device: torch.device) -> Tensor:
    """Copy to a device without waiting for the work that is queued on it."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def attention_for_any_shape() -> AbstractContextManager[object]:
    """Leave out cuDNN's attention, which makes a new plan for every shape of its inputs."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )
