import hashlib
from dataclasses import replace

import pytest

from pytest_vlmcomp.benchmarks import negbench
from pytest_vlmcomp.errors import UsageError
from tests.support import benchmark_checks as checks
from tests.support.benchmark_checks import load, photo
from tests.support.benchmark_files import put, tarred
from tests.support.fake_models import Encoder

HEADER = "correct_answer,caption_0,caption_1,caption_2,caption_3,correct_answer_template,image_path"
TEMPLATES = ("positive", "negative", "hybrid")


def line(n):
    captions = [f'"{"true" if k == n % 4 else k}, {TEMPLATES[n % 3]} {n}"' for k in range(4)]
    return f"{n % 4},{','.join(captions)},{TEMPLATES[n % 3]},/their/machine/val2017/{n}.jpg"


def write(folder, lines, stem="COCO_val", start="", end="\n"):
    text = start + end.join([HEADER, *lines, ""])
    put(folder / f"negbench/{stem}_mcq_llama3.1_rephrased.csv", text.encode())
    for number in range(len(lines) if stem == "COCO_val" else 0):
        put(folder / f"sugarcrepe/val2017/{number}.jpg", photo(number))


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_template_has_a_metric_wherever_the_answer_is(tmp_path, monkeypatch, start, end):
    write(tmp_path, [line(n) for n in range(12)], start=start, end=end)
    monkeypatch.setenv("FAKE_WRONG", "negative")
    assert checks.accuracies(Encoder(), "negbench/coco", tmp_path) == pytest.approx(
        {"coco": 200 / 3, "coco_positive": 100, "coco_negative": 0, "coco_hybrid": 100}
    )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("4" + line(0)[1:], "row 0, 'correct_answer'"),
        (line(0).replace('"', ""), "line 2 has 11 cells, not 7"),
        (line(0).replace(",positive,", ",other,"), "correct_answer_template"),
        ('0,"open', "unexpected end"),
    ],
)
def test_a_malformed_file_is_refused(tmp_path, bad, cause):
    write(tmp_path, [bad])
    with pytest.raises(UsageError, match=cause):
        load("negbench/coco", tmp_path)


def test_only_the_photos_can_be_downloaded(server, tmp_path, monkeypatch):
    assert "drive.google.com" in load("negbench/voc").unavailable[0][1]
    assert server.requests == []
    assert load("negbench/voc").default_demos == "drawn"  # Its COCO part shows the `real` photos.
    write(tmp_path, [line(0)], "VOC2007")
    archive = tarred({"VOCdevkit/VOC2007/JPEGImages/0.jpg": photo(7)}, "w")
    server.mirror(negbench.VOC_URL, archive)
    assert f"checksum {negbench.VOC_MD5}" in load("negbench/voc", tmp_path).unavailable[0][1]
    stem, folder = negbench.SUBSETS["voc"]
    checksum = hashlib.md5(archive).hexdigest()
    monkeypatch.setitem(negbench.SUBSETS, "voc", (stem, replace(folder, checksum=checksum)))
    [example] = load("negbench/voc", tmp_path).subsets[0].examples
    assert example.images[0].open().getpixel((0, 0)) == (7, 0, 0)


def test_chance_and_scorers(tmp_path):
    write(tmp_path, [line(n) for n in range(400)])
    chances = {"coco": 25, "coco_negative": 25}
    checks.assert_ties_lose_and_guesses_score_chance("negbench/coco", tmp_path, chances)
    checks.assert_every_scorer_works_with_demonstrations("negbench/coco", tmp_path)
