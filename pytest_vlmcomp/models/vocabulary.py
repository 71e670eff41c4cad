"""Catching a tokenizer that was saved without its vocabulary."""

from typing import Any

from pytest_vlmcomp.errors import UsageError


def require_vocabulary(tokenizer: Any, location: str) -> None:
    """transformers builds an empty tokenizer in silence, under which all captions tie."""
    if tokenizer.encode("dog") == tokenizer.encode("cat"):
        raise UsageError(
            f"The tokenizer of {location} has no vocabulary. Copy its tokenizer.json there, "
            "or save it again with `save_pretrained`."
        )
