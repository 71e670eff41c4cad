"""The two commands of docs/paper.md, word for word, on small files in the official formats."""

import json
import re
import shlex

import pytest
import yaml

from pytest_vlmcomp.benchmarks import aro
from pytest_vlmcomp.prompting import demonstration_sets
from pytest_vlmcomp.reports.published import PAPER_COLUMNS
from pytest_vlmcomp.sources import perturbations
from tests.support.benchmark_files import png, put, sha256
from tests.support.file_server import serving_downloads
from tests.support.project import ENCODER, ROOT

PAGE = (ROOT / "docs/paper.md").read_text().replace("\\\n", "")
TABLE_1, TABLE_2 = map(shlex.split, re.findall(r"(?m)^pytest (.*)", PAGE)[:2])
CONTRASTIVE = ["vit-b-16", "vit-b-32", "bigg-clipa", "siglip-256", "so-siglip"]

# It knows the answers, but only when it is asked as the paper asked LLaVA.
LLAVA = r"""
import re

class Model:
    def generate(self, prompts, max_new_tokens):
        pattern = r"(?s)USER: .*A\. ([^\n]*)\nB\. [^\n]*\nASSISTANT:"
        firsts = [re.fullmatch(pattern, prompt.text)[1] for prompt in prompts]
        return ["A" if first.startswith("true") else "B" for first in firsts]

    def mean_logits(self, prompts, answer):
        assert answer == "YES"
        return [float(prompt.pictures[-1].name[:-4] in prompt.text) for prompt in prompts]
"""


@pytest.fixture
def paper(project, monkeypatch):
    """Every benchmark and both sets of demonstrations, and fakes under the presets' names."""
    data = project.path / "data"
    project.make_sugarcrepe(images=2)
    row = {"image_path": "1.jpg", **{f"bbox_{side}": 2 for side in "xywh"}, "relation_name": "near"}
    row |= {"attributes": ["big", "red"], "true_caption": "true", "false_caption": "false"}
    put(data / "aro/images/1.jpg", png("red"))
    for file, _ in aro.VG_FILES.values():
        put(data / "aro" / file, [row] * 25)

    monkeypatch.setattr(perturbations, "_draw", lambda _: [["true", "b", "c", "d", "true"]])
    perturbations.candidates_of(["true"])  # Kept, so that the runs need no spaCy.
    for name, file in aro.CAPTIONS.items():
        folder = "val2014" if name == "coco_order" else "flickr30k-images"
        put(data / "aro" / file, [{"image": f"{folder}/1.jpg", "caption": ["true"]}])
        put(data / "aro" / folder / "1.jpg", png("red"))

    pair = {f"{key}_{k}": f"ex_0_img_{k}" for key in ("caption", "image") for k in (0, 1)}
    put(data / "winoground/examples.jsonl", {"id": 0, **pair})
    for k in (0, 1):
        put(data / f"winoground/images/ex_0_img_{k}.png", png((0, k + 1, 0)))

    real = yaml.safe_load((demonstration_sets._SETS / "real.yaml").read_bytes())
    for number, photo in enumerate(real["photos"], 1):
        put(data / "demos" / photo["image"], png((0, 0, number)))

    for benchmark in ("aro", "winoground", "shapes"):
        project.add_eval(benchmark)
    presets = {name: {"model": ENCODER} for name in CONTRASTIVE}
    presets["llava"] = {"model": "py:fake_llava:Model", "raw_paper_prompts": True}
    project.write("evals/models.yaml", yaml.safe_dump(presets))
    project.write("fake_llava.py", LLAVA)
    return project


def serve_synthetic(project, server):
    """Stand-ins for the authors' files, under their checksums."""
    listing = yaml.safe_load((demonstration_sets._SETS / "synthetic.yaml").read_bytes())
    images = [name for name in listing["sha256"] if name.startswith("images/")]
    bodies = {name: png((9, 9, number)) for number, name in enumerate(images)}
    captions = {n: {name.removeprefix("images/"): ["yes", "no"]} for n, name in enumerate(images)}
    bodies[listing["captions"]] = json.dumps(captions).encode()
    for name, body in bodies.items():
        server.mirror(listing["base_url"] + name, body)
        listing["sha256"][name] = sha256(body)
    project.write("sets/synthetic.yaml", yaml.safe_dump(listing))
    project.write("sets/real.yaml", (demonstration_sets._SETS / "real.yaml").read_text())
    project.write(
        "conftest.py",
        "import pathlib\nfrom pytest_vlmcomp.prompting import demonstration_sets\n"
        "demonstration_sets._SETS = pathlib.Path('sets')\n",
    )


def table_of(project, command):
    result = project.run(*command, model=None, paths=())
    assert result.ret == 0
    [_, table] = result.stdout.str().split("In the paper's layout")
    headings = " ".join(re.findall(r"(?m)^condition(.*)", table)).split()
    assert headings == [f"{name}*" for name in (*PAPER_COLUMNS, "Avg")]
    rows = {}
    for label, cells in re.findall(r"(?m)^(\S+ \d-shot\S*) ([\d. \[\]]+)$", table):
        rows.setdefault(label, []).extend(re.findall(r"[\d.]+", cells))
    return {label: " ".join(cells) for label, cells in rows.items()}


def test_table_1(paper):
    # The encoder ignores images, so it ties on Winoground, and on Order, where a tie is right.
    encoder = " ".join(["0.0"] * 3 + ["100.0"] * 11 + ["78.6"])
    assert table_of(paper, TABLE_1) == {
        **{f"{name} 0-shot": encoder for name in CONTRASTIVE},
        "llava 0-shot": " ".join(["100.0"] * 15),
    }
    widths = {(r["model"], len(r["scores"][0])) for r in paper.results() if "order" in r["subset"]}
    assert widths == {*((name, 5) for name in CONTRASTIVE), ("llava", 2)}


def test_table_2(paper, monkeypatch):
    with serving_downloads(monkeypatch) as server:
        serve_synthetic(paper, server)
        table = table_of(paper, TABLE_2)
    modes = ["0-shot", "1-shot-synthetic", "1-shot-real", "5-shot-synthetic", "5-shot-real"]
    assert list(table.items()) == [(f"llava {mode}", " ".join(["100.0"] * 15)) for mode in modes]
    assert len(server.requests) == 6
