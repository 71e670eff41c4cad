"""Speeding up torch: asynchronous copies to a GPU, int8 weights, and fused layers on a CPU.

In bfloat16, torch's own linear layers fill the output with the bias first, and spend a third as
long on the GELU as on the product. The kernel used here applies both inside the product. It is
the one that `torch.compile` would call, without its minutes of compiling.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_vlmcomp.errors import needing

_GELU_AFTER = {
    "timm.layers.mlp.Mlp": ("fc1", "act"),
    "torch.nn.modules.container.Sequential": ("c_fc", "gelu"),
    "transformers.models.clip.modeling_clip.CLIPMLP": ("fc1", "activation_fn"),
    "transformers.models.idefics3.modeling_idefics3.Idefics3VisionMLP": ("fc1", "activation_fn"),
    "transformers.models.siglip.modeling_siglip.SiglipMLP": ("fc1", "activation_fn"),
    "transformers.models.siglip2.modeling_siglip2.Siglip2MLP": ("fc1", "activation_fn"),
    "transformers.models.smolvlm.modeling_smolvlm.SmolVLMVisionMLP": ("fc1", "activation_fn"),
}
"""Blocks that apply the activation straight to that layer's output. Gated ones do not."""
_APPROXIMATIONS = {
    "timm.layers.activations.GELUTanh": "tanh",
    "transformers.activations.GELUActivation": "none",
    "transformers.activations.GELUTanh": "tanh",
}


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


def int8_weights() -> Any:
    """torchao's recipe: linear layers keep int8 weights and compute in the model's dtype."""
    with needing("quantize", "`quantize`"):
        from torchao.quantization import Int8WeightOnlyConfig
    return Int8WeightOnlyConfig()


def quantize_in_place(model: nn.Module) -> None:
    """Quantise the linear layers, except an adapter's, which also stay whole on an int8 base."""
    recipe = int8_weights()
    from torchao.quantization import quantize_

    quantize_(model, recipe, lambda module, name: type(module) is nn.Linear and "lora_" not in name)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype == weight.dtype and _can_fuse(weight):
        return _fused(x, weight=weight, bias=bias, gelu=None)
    return nn.functional.linear(x, weight, bias)


def fuse_in_place(model: nn.Module) -> None:
    """Fuse linear layers with bias and GELU. The model can then not be trained, cast or moved."""
    for block in list(model.modules()):
        if _is_plain_linear(block) and block.bias is not None:
            _fuse(block, None)
        first, second = _GELU_AFTER.get(_full_name(block), ("", ""))
        children = dict(block.named_children())
        if isinstance(block, nn.Sequential) and list(children)[:2] != [first, second]:
            continue
        if _is_plain_linear(children.get(first)) and (gelu := _approximation(children[second])):
            _fuse(children[first], gelu)
            setattr(block, second, nn.Identity())


def _is_plain_linear(module: nn.Module | None) -> bool:
    """Adapters replace the layer, quantisers its weight, and offloading its `forward`."""
    return type(module) is nn.Linear and "forward" not in vars(module) and _can_fuse(module.weight)


def _can_fuse(weight: Tensor) -> bool:
    is_unquantised = type(weight) in (Tensor, nn.Parameter)
    return is_unquantised and weight.is_cpu and weight.dtype == torch.bfloat16 and _has_kernel()


@cache
def _has_kernel() -> bool:
    """True if this torch has the private kernel, and it gives the right result on a test."""
    x = torch.tensor([[1.0, -2.0]], dtype=torch.bfloat16, device="cpu")
    try:
        is_supported = torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return bool(is_supported and _fused(x, weight=x, bias=-x[0, :1], gelu="tanh").item() == 4)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _approximation(activation: nn.Module) -> str | None:
    if type(activation) is nn.GELU:
        return activation.approximate
    return _APPROXIMATIONS.get(_full_name(activation))


def _full_name(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"


def _fuse(layer: Any, gelu: str | None) -> None:
    layer.forward = partial(_fused, weight=layer.weight, bias=layer.bias, gelu=gelu)


def _fused(x: Tensor, *, weight: Tensor, bias: Tensor | None, gelu: str | None) -> Tensor:
    kernel: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise
    return kernel(x, weight, bias, "gelu" if gelu else "none", [], gelu or "")
