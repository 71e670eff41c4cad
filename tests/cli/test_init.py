import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import yaml

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.cli import init
from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.models.presets import read_presets
from pytest_vlmcomp.reports.markdown import render_markdown
from tests.support.project import ROOT
from tests.support.runs import make_run, make_section

WORKFLOW = ".github/workflows/vlmcomp.yml"


def run(*arguments):
    parser = argparse.ArgumentParser()
    init.add_arguments(parser)
    return init.run(parser.parse_args(map(str, arguments)))


def test_writes_a_project_here(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run() == 0
    printed = capsys.readouterr().out
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == 4
    assert all(str(path) in printed for path in files)
    assert printed.endswith("\n  pytest evals/ --model siglip\n")


def test_writes_the_eval_files_that_are_asked_for(tmp_path, capsys):
    run(tmp_path, *(f"--vlm-benchmark={name}" for name in BUILT_IN))
    for name in BUILT_IN:
        source = (tmp_path / "evals" / f"test_{name}.py").read_text()
        assert source == (ROOT / "evals" / f"test_{name}.py").read_text()
    assert "--vlm-benchmark aro" in capsys.readouterr().out


def test_models_yaml_is_empty_until_its_example_is_uncommented(tmp_path):
    run(tmp_path)
    path = tmp_path / "evals" / "models.yaml"
    assert read_presets([path]) == read_presets([])
    example = path.read_text().partition("\n\n")[2]
    path.write_text("\n".join(line.removeprefix("#")[1:] for line in example.splitlines()))
    assert set(read_presets([path])) - set(read_presets([])) == {"my-model"}


def test_never_overwrites(tmp_path, capsys):
    (tmp_path / "evals").mkdir()
    (tmp_path / "evals" / "test_scenes.py").write_text("mine")
    (tmp_path / "evals" / "models.yaml").symlink_to(tmp_path / "elsewhere")
    run(tmp_path)
    assert (tmp_path / "evals" / "test_scenes.py").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()
    assert capsys.readouterr().out.startswith("Kept evals/test_scenes.py\nKept evals/models.yaml\n")
    run(tmp_path)
    assert "Wrote" not in capsys.readouterr().out


def test_a_file_in_place_of_a_folder(tmp_path):
    (tmp_path / "evals").touch()
    with pytest.raises(VlmcompError, match="Could not write"):
        run(tmp_path)


@pytest.mark.parametrize(
    ("url", "installs"),
    [
        (None, ["-r", "requirements.txt"]),
        ("file:///home/me/copy", ["-r", "requirements.txt"]),
        ("https://localhost/copy", ["-r", "requirements.txt"]),
        ("https://git.invalid/${{ secrets.X }}", ["-r", "requirements.txt"]),
        ("https://me:token@git.invalid:8443/a.git", ["git+https://git.invalid:8443/a.git@c0ffee"]),
        ("ssh://git@git.invalid/a; b", ["git+ssh://git@git.invalid/a; b@c0ffee"]),
    ],
)
def test_the_workflow_never_installs_by_name(tmp_path, monkeypatch, url, installs):
    record = url and json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}})
    distribution = SimpleNamespace(read_text=lambda _: record)
    monkeypatch.setattr(init.metadata, "distribution", lambda _: distribution)
    run(tmp_path)
    steps = yaml.safe_load((tmp_path / WORKFLOW).read_text())["jobs"]["gate"]["steps"]
    _, install, gate, _ = (shlex.split(step["run"]) for step in steps if "run" in step)
    assert install == ["uv", "pip", "install", *installs]
    assert {"--vlm-strict", "--vlm-stop-early"} <= set(gate)


def test_the_workflow_saves_its_caches_after_a_red_gate_and_installs_no_cuda(tmp_path):
    run(tmp_path)
    job = yaml.safe_load((tmp_path / WORKFLOW).read_text())["jobs"]["gate"]
    caches = [step for step in job["steps"] if step.get("uses", "").startswith("actions/cache")]
    restores, saves = caches[:2], caches[2:]
    assert [step["with"]["path"] for step in saves] == [step["with"]["path"] for step in restores]
    assert all("!cancelled()" in step["if"] for step in saves)
    assert job["env"]["UV_TORCH_BACKEND"] == "cpu"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflow_lints_and_only_the_comment_can_write(tmp_path):
    head = tmp_path / ".git" / "refs" / "remotes" / "origin" / "HEAD"
    head.parent.mkdir(parents=True)
    head.write_text("ref: refs/remotes/origin/trunk\n")
    run(tmp_path)
    subprocess.run(["actionlint", tmp_path / WORKFLOW], check=True)
    workflow = yaml.safe_load((tmp_path / WORKFLOW).read_text())
    assert workflow[True]["push"] == {"branches": ["trunk"]}  # YAML 1.1 reads `on` as true.
    assert {name: job["permissions"] for name, job in workflow["jobs"].items()} == {
        "gate": {"contents": "read"},
        "comment": {"pull-requests": "write"},
    }


@pytest.fixture
def pull_request():
    """The address and the comments of a stand-in for GitHub's REST API."""
    comments = [
        {"id": 1, "user": {"login": "github-actions[bot]"}, "body": "Another workflow's"},
        {"id": 2, "user": {"login": "someone"}, "body": "<!-- vlmcomp summary, quoted"},
    ]

    class Handler(BaseHTTPRequestHandler):
        def reply(self, value):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def sent(self):
            return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

        def do_GET(self):
            self.reply(comments if self.path.startswith("/issues/7/comments") else [])

        def do_POST(self):
            comments.append({**comments[0], "id": len(comments) + 1, **self.sent()})
            self.reply(comments[-1])

        def do_PATCH(self):
            comments[int(self.path.removeprefix("/issues/comments/")) - 1] |= self.sent()
            self.reply({})

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/issues", comments
        server.shutdown()


@pytest.mark.skipif(not shutil.which("gh"), reason="GitHub's gh is not on PATH")
def test_the_workflow_keeps_one_comment(tmp_path, pull_request):
    address, comments = pull_request
    run(tmp_path)
    step = yaml.safe_load((tmp_path / WORKFLOW).read_text())["jobs"]["comment"]["steps"][-1]
    env = {"ISSUES": address, "NUMBER": "7", "RESULT": "failure", "RUN": "run", "GH_TOKEN": "none"}
    assert env.keys() == step["env"].keys()
    env |= {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    env |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false", "DO_NOT_TRACK": "1"}
    summary = render_markdown(make_run(make_section("1", "pets/$(touch x)")), ())
    for text, expected in (summary, summary), ("", "no results (failure)"):
        (tmp_path / "summary.md").write_text(text)
        script = ["bash", "-eo", "pipefail", "-c", step["run"]]
        subprocess.run(script, cwd=tmp_path, env=env, check=True)
        assert [expected in comment["body"] for comment in comments] == [False, False, True]


def test_the_version_is_printed(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", capsys.readouterr().out)
