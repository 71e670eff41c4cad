"""The README's walk, from a built wheel, in an empty folder."""

import csv
import os
import re
import shlex
import site
import subprocess
import sys
import venv

import pytest
from PIL import Image, ImageDraw

from tests.support.project import ROOT

pytestmark = pytest.mark.real_data
README = (ROOT / "README.md").read_text()
COLOURS = ("red", "green", "blue", "yellow", "purple")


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


def add_examples(evals):
    with (evals / "pets.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(from_readme("csv", "caption").splitlines()[0].split(","))
        for number in range(10):
            colour, other = COLOURS[number % 5], COLOURS[(number + 2) % 5]
            image = Image.new("RGB", (224, 224), "white")
            ImageDraw.Draw(image).circle((112, 112), 50 + 4 * number, colour)
            image.save(evals / f"{number}.png")
            table.writerow([f"{number}.png", f"a {colour} ball", f"a {other} ball"])
    (evals / "test_pets.py").write_text(from_readme("python", "pets.csv"))


def save_damaged_checkpoint(folder):
    from transformers import AutoModel, AutoProcessor

    name = "google/siglip-base-patch16-224"
    model = AutoModel.from_pretrained(name, dtype="bfloat16")
    # The mistake of a pipeline that reads BGR.
    weight = model.vision_model.embeddings.patch_embedding.weight
    weight.data = weight.data.flip(1).contiguous()
    model.save_pretrained(folder)
    AutoProcessor.from_pretrained(name).save_pretrained(folder)


def test_from_install_to_the_broken_examples(shared, shell, tmp_path):
    project = tmp_path / "project"
    where = shell("python -c 'import pytest_vlmcomp as p; print(p.__file__)'").stdout
    assert where.startswith(str(tmp_path))
    _, init, first_run = from_readme("sh", "vlmcomp init").splitlines()
    assert shell(init).returncode == 0
    assert "shapes/all" in shell(first_run.replace("limit 20", "limit 2")).stdout

    add_examples(project / "evals")
    record, gate, report = from_readme("sh", "test_pets.py").splitlines()
    assert shell(record).returncode == 0
    (project / "baselines" / "siglip" / "0-shot.yaml").write_text(from_readme("yaml", "max_drop"))
    assert shell(gate.replace("@./ckpt", "")).returncode == 0

    save_damaged_checkpoint(project / "ckpt")
    red = shell(gate)
    assert red.returncode == 1
    assert "FAILED gate::siglip::0-shot::pets/all" in red.stdout

    assert shell(report).returncode == 0
    with (project / "run" / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        broken = [row for row in csv.DictReader(file) if row["change"] == "broken"]
    page = (project / "run" / "report.html").read_text()
    assert broken
    assert all(row["id"] in page and row["caption_0"] in page for row in broken)
