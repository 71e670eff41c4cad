"""Quantisation at load."""

from typing import Any

from pytest_vlmcomp.errors import UsageError


def int8_weights() -> Any:
    """torchao's recipe: linear layers keep int8 weights and compute in the model's dtype."""
    try:
        from torchao.quantization import Int8WeightOnlyConfig
    except ImportError as error:
        raise UsageError(
            "`quantize` needs torchao: pip install 'pytest-vlmcomp[quantize]'."
        ) from error
    return Int8WeightOnlyConfig()


def quantize_in_place(model: Any) -> None:
    """An adapter's own matrices stay as they are, as when it is put on quantised weights."""
    recipe = int8_weights()
    from torch.nn import Linear
    from torchao.quantization import quantize_

    quantize_(model, recipe, lambda module, name: type(module) is Linear and "lora_" not in name)
