"""The README's walk, from a built wheel, in an empty folder."""

import os
import re
import shlex
import site
import subprocess
import sys
import venv

import pytest

from tests.support.project import ROOT

pytestmark = pytest.mark.real_data
README = (ROOT / "README.md").read_text()


@pytest.fixture
def shell(tmp_path):
    """Runs a command with only the wheel's copy of the package. Its dependencies are borrowed."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    build = ["wheel", "--no-deps", "--no-build-isolation", f"--wheel-dir={tmp_path}", ROOT]
    subprocess.run([*pip, *build], check=True)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    install = ["install", "--no-deps", *tmp_path.glob("*.whl")]
    subprocess.run([*pip, f"--python={python}", *install], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    (tmp_path / "project").mkdir()

    def run(command):
        program, *args = shlex.split(command)
        start = [python, "-m", "pytest"] if program == "pytest" else [python.with_name(program)]
        done = subprocess.run(
            [*start, *args],
            cwd=tmp_path / "project",
            env=os.environ | {"PYTHONPATH": ""},
            capture_output=True,
            text=True,
        )
        print(done.stdout, done.stderr)
        return done

    return run


def from_readme(language, text):
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", README)
    return next(block for block in blocks if text in block)


def save_damaged_checkpoint(folder):
    from transformers import AutoModel, AutoProcessor

    name = "google/siglip-base-patch16-224"
    model = AutoModel.from_pretrained(name, dtype="bfloat16")
    # The mistake of a pipeline that reads BGR.
    weight = model.vision_model.embeddings.patch_embedding.weight
    weight.data = weight.data.flip(1).contiguous()
    model.save_pretrained(folder)
    AutoProcessor.from_pretrained(name).save_pretrained(folder)


def test_from_install_to_a_red_build(shared, shell, tmp_path):
    project = tmp_path / "project"
    where = shell("python -c 'import pytest_vlmcomp as p; print(p.__file__)'").stdout
    assert where.startswith(str(tmp_path))
    init, record, gate, report = from_readme("sh", "vlmcomp init").splitlines()
    record = record.replace("limit 60", "limit 4")
    assert shell(init).returncode == 0
    assert shell(record).returncode == 0
    assert "identical" in shell(gate.replace("@./ckpt", "")).stdout

    save_damaged_checkpoint(project / "ckpt")
    red = shell(gate)
    assert red.returncode == 1
    assert "FAILED gate::siglip::0-shot::scenes/objects" in red.stdout
    assert "Warning" not in red.stdout + red.stderr
    assert shell(report).returncode == 0
    assert "undecided" in (project / "run" / "report.html").read_text()
