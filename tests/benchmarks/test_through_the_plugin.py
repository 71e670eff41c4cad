"""The benchmarks as a user meets them: through pytest, serially and with workers."""

import json

import pytest

from pytest_vlmcomp.benchmarks import sugarcrepe
from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.sources import perturbations
from tests.support.benchmark_files import (
    VAL2017_URL,
    boxed_png,
    coco_zip,
    github_url,
    parquet,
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
    assert "val2017.zip" not in output(result)  # A log gets no progress bar.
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
    assert output(skipped).count("Not run: winoground") == 1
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


# It matches red images with captions that start with "true", until BROKEN is set.
MATCHES_RED = """
import os

class Model:
    def encode_images(self, images):
        return [[1.0 if image.getpixel((0, 0))[0] else -1.0, 1.0] for image in images]

    def encode_texts(self, texts):
        sign = -1.0 if "BROKEN" in os.environ else 1.0
        return [[sign if text.startswith("true") else -sign, 1.0] for text in texts]
"""
OPTIONAL = {
    "sugarcrepe_pp": "swap_obj",
    "valse": "plurals",
    "whatsup": "a_set",
    "negbench": "coco_negative",
    "bivlc": "group",
    "colorswap": "image",
}


def write_optional_benchmarks(data, rows=12):
    def photo(name, shade):
        return put(data / name, png((shade, 0, 255 * (not shade)))).name

    numbers, true, false = range(1, rows + 1), "true", "false"
    names = [photo(f"sugarcrepe/val2017/photo-{n}.jpg", n) for n in numbers]
    row = {"caption": true, "caption2": "true too", "negative_caption": false}
    listed = [row | {"id": n, "filename": name} for n, name in enumerate(names)]
    put(data / "sugarcrepe_pp/swap_obj.json", listed)
    row = {"caption": true, "foil": false, "mturk": {"caption": 3}}
    put(data / "valse/plurals.json", {name: row | {"image_file": name} for name in names})
    options = {"caption_options": [true, "b", "c", "d"]}
    sets = [
        options | {"image_path": photo(f"whatsup/controlled_images/{n}_{place}_box.jpeg", n)}
        for n in numbers
        for place in ("left_of", "right_of", "on", "under")
    ]
    put(data / "whatsup/controlled_images_dataset.json", sets)
    lines = ["image_path,caption_0,caption_1,caption_2,caption_3,correct_answer"]
    lines[0] += ",correct_answer_template"
    lines += [f"{name},a,true,c,d,1,negative" for name in names]
    put(data / "negbench/COCO_val_mcq_llama3.1_rephrased.csv", "\n".join(lines).encode())
    pairs = [[{"bytes": png(colour)} for colour in ((n, 1, 0), (0, n, 1))] for n in numbers]
    for name, images, captions in (
        ("bivlc", ("image", "negative_image"), {"caption": true, "negative_caption": false}),
        ("colorswap", ("image_1", "image_2"), {"caption_1": true, "caption_2": false}),
    ):
        table = [
            captions | {"id": n} | dict(zip(images, pair, strict=True))
            for n, pair in enumerate(pairs)
        ]
        put(data / name / "test.parquet", parquet(table))


def test_optional_benchmarks_run_only_when_named_and_are_gated_and_reported(project):
    write_optional_benchmarks(project.path / "data")
    project.write("matcher.py", MATCHES_RED)
    for name in OPTIONAL:
        project.add_eval(name)

    def run(*options):
        code = project.run(*options, model="py:matcher:Model").ret
        return code, {name.partition("/")[0] for name in project.metrics()}

    assert run("--vlm-limit=1") == (0, {"sugarcrepe"})
    (project.path / "evals/test_sugarcrepe.py").unlink()
    assert run("--vlm-benchmark=all", "--vlm-update-baseline") == (0, set(OPTIONAL))
    assert {metric["accuracy"] for metric in project.metrics().values() if metric["n"]} == {100}
    project.setenv("BROKEN", "1")
    assert run("--vlm-benchmark=all") == (1, set(OPTIONAL))
    failed = " ".join(name for name, verdict in project.verdicts().items() if verdict == "failure")
    main(["report", str(project.path / "out")])
    page = (project.path / "out/report.html").read_text()
    for benchmark, metric in OPTIONAL.items():
        assert f"{benchmark}/{metric}" in failed
        assert f"{benchmark}/{metric}" in page
