"""Letting a progress bar through pytest's capture."""

from contextlib import AbstractContextManager, nullcontext

import pytest


def uncaptured(config: pytest.Config) -> AbstractContextManager[object]:
    manager = config.pluginmanager.get_plugin("capturemanager")
    return manager.global_and_fixture_disabled() if manager else nullcontext()
