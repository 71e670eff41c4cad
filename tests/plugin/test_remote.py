"""xdist's socket workers, on loopback servers that stand for other machines."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.project import output

SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("thread")
listener = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
socketserver.print_ = lambda *_: None
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""


@pytest.fixture
def remote(project, tmp_path):
    """Start servers outside the project, each with its own home, and return pytest's options."""
    servers = []

    def start(count):
        options = ["--dist=load"]
        for number in range(count):
            environment = os.environ | {"VLMCOMP_HOME": str(tmp_path / f"home{number}")}
            del environment["VLMCOMP_DATA"]
            command = [sys.executable, "-c", SERVER]
            servers.append(
                subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
            )
            options.append(f"--tx=socket=127.0.0.1:{int(servers[-1].stdout.readline())}")
        return options

    yield start
    for server in servers:
        server.kill()
        server.communicate()


def test_remote_workers_give_the_serial_scores_and_keep_their_own_caches(project, remote, tmp_path):
    project.run("--vlm-update-baseline", out="serial")
    result = project.run(*remote(2))
    assert result.ret == 0
    assert project.scores() == project.scores("serial")
    assert set(project.verdicts().values()) == {"passed"}
    assert len({event["pid"] for event in project.events("load")}) == 2
    assert len(list(tmp_path.glob(f"home*/scores/{socket.gethostname()}/scores-*"))) == 2
    assert not list(project.path.glob(".vlmcomp/vlmcomp-*"))


@pytest.mark.parametrize("image", [1, 11])
def test_the_others_take_the_rows_of_a_machine_that_is_killed(project, remote, image):
    project.setenv("FAKE_KILL_ONCE", rf"swap_att {image}\.")
    result = project.run(*remote(2))
    assert (project.path / "killed").exists()
    assert "going on without it" in output(result)
    assert (result.ret, sum(row["correct"] for row in project.results())) == (0, 84)


def test_a_machine_that_is_killed_while_collecting_is_not_waited_for(project, remote):
    project.write(
        "evals/test_death.py",
        "import os\nif os.environ['PYTEST_XDIST_WORKER'] == 'gw0': os.kill(os.getpid(), 9)",
    )
    assert (project.run(*remote(2)).ret, len(project.results())) == (0, 84)


def test_a_run_whose_last_machine_is_killed_is_saved_and_fails(project, remote):
    project.setenv("FAKE_KILL", r"swap_att 11\.")
    result = project.run(*remote(1))
    assert (result.ret, len(project.results())) == (1, 63)
    assert "21 items not run" in output(result)


def test_a_machine_that_does_not_answer_is_a_usage_error(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = project.run("--dist=load", f"--tx=socket=127.0.0.1:{unused.getsockname()[1]}")
    assert result.ret == 4
    assert "could not be started" in output(result)
    assert "Traceback" not in output(result)
