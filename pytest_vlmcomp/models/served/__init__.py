"""Models behind an OpenAI-compatible server."""

from pytest_vlmcomp.models.served.model import ServedModel

__all__ = ["ServedModel"]
