"""Running pytest in a process that has its imports behind it, which are most of a short run.

The process is forked from a server that has never computed, so it inherits no threads.
Its xdist workers are forked too, unless the test sets PYTHONHASHSEED to get new interpreters.
"""

import gc
import json
import multiprocessing
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from execnet.gateway_base import Popen2IO
from execnet.gateway_io import Popen2IOMaster, popen_bootstrapline

_PRELOADED = [
    "pytest_vlmcomp.plugin.activation",
    "pytest_vlmcomp.plugin.distribution",
    "pytest_vlmcomp.plugin.entry",
    "pytest_vlmcomp.models.backends.hf.loading",
    "transformers.models.clip.modeling_clip",
    "transformers.models.llava.modeling_llava",
    "transformers.models.llava.processing_llava",
    "transformers.models.auto.processing_auto",
    "transformers.models.auto.modeling_auto",
    "openai",
    "scipy.sparse.csgraph",
    "scipy.special",
    "pdb",
    "xdist.looponfail",
    "xdist.newhooks",
    "xdist.dsession",
    "xdist.plugin",
    "tests.support.warming_up",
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
    workers = re.search(r"(?:^| )-n ?(\d+)", " ".join(args))
    if workers and "PYTHONHASHSEED" not in environment:
        _fork_workers(int(workers[1]))
    sys.exit(pytest.main(args))


def _fork_workers(count):
    """Fork before pytest has any state. A dead worker's replacement starts in the usual way."""
    waiting = []
    for _ in range(count):
        waiting.append(_ForkedWorker(waiting))
    start_interpreter = Popen2IOMaster.__init__

    def start(io, args, execmodel):
        if not waiting:
            start_interpreter(io, args, execmodel)
            return
        io.popen = worker = waiting.pop()
        Popen2IO.__init__(io, worker.stdin, worker.stdout, execmodel)
        io.write(json.dumps(dict(os.environ)).encode() + b"\n")

    Popen2IOMaster.__init__ = start


class _ForkedWorker:
    """What execnet needs of a `subprocess.Popen`."""

    def __init__(self, others):
        (its_stdin, to_worker), (from_worker, its_stdout) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb")
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for worker in (self, *others):  # Or none would notice the controller's death.
                    worker.stdin.close()
                    worker.stdout.close()
                _serve(its_stdin, its_stdout)
            finally:
                os._exit(0)
        os.close(its_stdin)
        os.close(its_stdout)

    def wait(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)


def _serve(stdin, stdout):
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    os.environ.update(json.loads(sys.stdin.readline()))
    exec(popen_bootstrapline, {})
