"""The former home of `fuse_in_place`."""

from pytest_vlmcomp.models.accelerator import fuse_in_place

__all__ = ["fuse_in_place"]
