"""The pytest11 entry point. Until a model is given, it imports nothing else and changes nothing."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from pytest_vlmcomp.plugin.options import MARKER, add_options, claim_short_names, option

_NO_MODEL = (
    "Say which model to evaluate, such as --model siglip. "
    "If this project has a --model option of its own, use --vlm-model."
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    yield
    claim_short_names(parser, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(name, columns=, split=, revision=, name=, images=): run the test once per "
        "`example` of a built-in benchmark, a table beside the test file, a Hub data set (hf:ID) "
        "or retrieval:SOURCE.",
    )
    if config.getoption("vlm_model") and not config.option.help:
        from pytest_vlmcomp.plugin.activation import activate

        activate(config)


# xdist has an answer of its own, and which plugin loads first depends on the installation.
@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if not config.getoption("vlm_model") or os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return None
    from pytest_vlmcomp.plugin.activation import auto_workers

    return auto_workers(config)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("vlm_model"):
        return
    evals = [item for item in items if item.get_closest_marker(MARKER)]
    gate_options = ("vlm_update_baseline", "vlm_no_worse_than", "vlm_against")
    is_gate = any(config.getoption(name) is not None for name in gate_options)
    if evals and (is_gate or option(config, "strict") or len(evals) == len(items)):
        raise pytest.UsageError(_NO_MODEL)
    # A bare `pytest` that also finds a project's ordinary tests must still run those.
    for item in evals:
        item.add_marker(pytest.mark.skip(reason=_NO_MODEL))


@pytest.fixture(scope="session")
def vlm(request: pytest.FixtureRequest) -> Generator[object]:
    """The model under test. `vlm.evaluate(example)` returns the example's Outcome."""
    model: Any = request.config.pluginmanager.get_plugin("vlmcomp-vlm")
    if model is None:
        pytest.fail(_NO_MODEL, pytrace=False)
    yield model
    model.unload()
