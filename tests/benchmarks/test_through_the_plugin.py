"""The benchmarks as a user meets them: through pytest, serially and with workers."""

import json

import pytest

from pytest_vlmcomp.benchmarks import sugarcrepe
from pytest_vlmcomp.sources import perturbations
from tests.support.benchmark_files import (
    VAL2017_URL,
    boxed_png,
    coco_zip,
    github_url,
    png,
    put,
    sha256,
)
from tests.support.file_server import serving_downloads
from tests.support.project import output

# It prefers the caption that says "blue" only when it sees nothing but the box.
LOOKS_FOR_THE_BOX = """
class Model:
    def encode_images(self, images):
        box = [(20, (0, 0, 255))]
        return [[1.0 if image.getcolors() == box else -1.0, 1.0] for image in images]

    def encode_texts(self, texts):
        return [[1.0 if "blue" in text else -1.0, 1.0] for text in texts]
"""


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("standard", {"accuracy": 50.0, "n": 100}),
        ("paper", {"accuracy": pytest.approx(100 / 3, abs=0.01), "n": 110}),
    ],
)
def test_vg_relation_is_a_macro_mean_on_the_crop(project, protocol, expected):
    box = {"image_path": "1.jpg", "bbox_x": 2, "bbox_y": 3, "bbox_w": 4, "bbox_h": 5}
    right = {**box, "true_caption": "blue", "false_caption": "red"}
    wrong = {**box, "true_caption": "red", "false_caption": "blue"}
    rows = (
        [right | {"relation_name": "on"}] * 90
        + [wrong | {"relation_name": "behind"}] * 10
        + [wrong | {"relation_name": "near"}] * 10
    )
    put(project.path / "data/aro/visual_genome_relation.json", rows)
    put(project.path / "data/aro/images/1.jpg", boxed_png())
    project.write("looker.py", LOOKS_FOR_THE_BOX)
    project.add_eval("aro")

    options = ("--vlm-benchmark=aro/vg_relation", f"--vlm-protocol={protocol}")
    result = project.run(*options, model="py:looker:Model")
    assert result.ret == 0
    metric = project.metrics()["aro/vg_relation"]
    assert {key: metric[key] for key in expected} == expected
    result.stdout.re_match_lines([r".*vg_relation +\d\d\.\d\*", r"\* sample"])


def test_three_workers_download_once_and_the_whole_set_is_no_sample(project, monkeypatch):
    row = {"filename": "1.jpg", "caption": "true", "negative_caption": "false"}
    rows = json.dumps({str(number): row for number in range(245)}).encode()
    project.delenv("VLMCOMP_DATA")
    project.write(
        "conftest.py",
        "from pytest_vlmcomp.benchmarks import sugarcrepe\n"
        f"sugarcrepe.SHA256['swap_obj'] = {sha256(rows)!r}\n",
    )
    with serving_downloads(monkeypatch) as server:
        server.mirror(github_url(sugarcrepe, "swap_obj.json"), rows)
        server.mirror(VAL2017_URL, coco_zip({"1.jpg": png("red")}))
        result = project.run("--vlm-benchmark=sugarcrepe/swap_obj", "-n", "3")
    assert result.ret == 0
    assert len(server.requests) == 2
    assert "val2017.zip: 100%" in output(result)
    assert project.metrics()["sugarcrepe/swap_obj"]["n"] == 245
    assert "* sample" not in output(result)


def test_a_failed_download_is_tried_once_and_skips_unless_it_was_named(project, monkeypatch):
    project.add_eval("winoground")
    with serving_downloads(monkeypatch) as server:
        skipped = project.run("-n", "2")
        requests = [request.path for request in server.requests]
    assert skipped.ret == 0
    assert requests
    assert len(requests) == len(set(requests))
    assert output(skipped).count("Skipped winoground: ") == 1
    project.setenv("VLMCOMP_OFFLINE", "1")
    named = project.run("--vlm-benchmark=winoground")
    assert named.ret != 0
    assert "Winoground is gated" in output(named)


@pytest.mark.real_data
def test_order_captions_are_the_same_whatever_the_hash_seed_and_workers(project, shared):
    pytest.importorskip(perturbations.SPACY_MODEL)
    project.add_eval("aro")
    captions = []
    for seed, workers in (("1", "0"), ("4242", "2")):
        project.setenv("PYTHONHASHSEED", seed)
        # A cache of its own, so that each run draws the captions itself.
        project.setenv("VLMCOMP_HOME", str(project.path / f"home-{seed}"))
        options = ("--vlm-benchmark=aro/coco_order", f"--vlm-data={shared / 'data'}", "-n", workers)
        assert project.run(*options, out=seed).ret == 0
        captions.append({row["id"]: row["captions"] for row in project.results(seed)})
    assert len(captions[0]) == 200
    assert captions[0] == captions[1]
