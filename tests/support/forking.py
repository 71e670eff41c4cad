"""Running pytest in a process that has its imports behind it, which are most of a short run.

The process is forked from a server that has never computed, so it inherits no threads.
"""

import gc
import multiprocessing
import os
import sys
import time
from pathlib import Path

import pytest

_PRELOADED = [
    "pytest_vlmcomp.plugin.activation",
    "pytest_vlmcomp.plugin.controller",
    "pytest_vlmcomp.models.backends.hf.loading",
    "transformers.models.clip.modeling_clip",
    "transformers.models.llava.modeling_llava",
    "transformers.models.llava.processing_llava",
    "transformers.models.auto.processing_auto",
    "transformers.models.auto.modeling_auto",
    "openai",
    "xdist.plugin",
    __name__,
]
_CONTEXT = multiprocessing.get_context("forkserver")
_SERVERS_ENVIRONMENT = {}


def _read_on_import():
    return {name: value for name, value in os.environ.items() if name.startswith("HF_")}


def run_pytest(pytester, *args):
    """As `pytester.runpytest_subprocess`."""
    if not _SERVERS_ENVIRONMENT:
        _SERVERS_ENVIRONMENT.update(_read_on_import())
        _CONTEXT.set_forkserver_preload(_PRELOADED)
    has_own_source = (pytester.path / "pytest_vlmcomp").is_dir()
    if has_own_source or _read_on_import() != _SERVERS_ENVIRONMENT:
        return pytester.runpytest_subprocess(*args)
    logs = pytester.path / "stdout", pytester.path / "stderr"
    args = [f"--basetemp={pytester.path / 'runpytest'}", *map(str, args)]
    started = time.monotonic()
    process = _CONTEXT.Process(target=_child, args=(args, dict(os.environ), logs))
    process.start()
    process.join()
    out, err = (log.read_text(encoding="utf-8") for log in logs)
    print("pytest", *args, f"\n{out}{err}")
    return pytest.RunResult(
        process.exitcode, out.splitlines(), err.splitlines(), time.monotonic() - started
    )


def _child(args, environment, logs):
    from _pytest.assertion.rewrite import AssertionRewritingHook

    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, str(Path.cwd()))
    sys.argv[1:] = args
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    AssertionRewritingHook._warn_already_imported = lambda *_: None
    sys.exit(pytest.main(args))
