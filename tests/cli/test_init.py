import argparse
import json
import shlex
from types import SimpleNamespace

import pytest
import yaml

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.cli import init
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.presets import read_presets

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
    assert len(files) == 7
    assert all(f"wrote {path}" in printed for path in files)
    assert "pytest evals/ --model siglip --vlm-benchmark shapes --vlm-limit 20\n" in printed
    for name in BUILT_IN:
        source = (tmp_path / "evals" / f"test_{name}.py").read_text()
        assert f'@pytest.mark.vlm_benchmark("{name}")\ndef test_{name}(vlm, example):' in source


def test_models_yaml_is_empty_until_its_example_is_uncommented(tmp_path):
    run(tmp_path)
    path = tmp_path / "evals" / "models.yaml"
    assert read_presets([path]) == read_presets([])
    example = path.read_text().partition("\n\n")[2]
    path.write_text("\n".join(line.removeprefix("#")[1:] for line in example.splitlines()))
    assert set(read_presets([path])) - set(read_presets([])) == {"my-model"}


def test_never_overwrites(tmp_path, capsys):
    (tmp_path / "evals").mkdir()
    (tmp_path / "evals" / "test_aro.py").write_text("mine")
    (tmp_path / "evals" / "models.yaml").symlink_to(tmp_path / "elsewhere")
    run(tmp_path)
    assert (tmp_path / "evals" / "test_aro.py").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()
    assert capsys.readouterr().out.count("kept ") == 2
    run(tmp_path)
    assert "wrote" not in capsys.readouterr().out


def test_a_file_in_place_of_a_folder(tmp_path):
    (tmp_path / "evals").touch()
    with pytest.raises(UsageError, match="Could not write"):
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
    install, gate, _ = (shlex.split(step["run"]) for step in steps if "run" in step)
    assert install == ["pip", "install", *installs]
    assert "--vlm-strict" in gate
