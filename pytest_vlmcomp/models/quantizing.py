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
