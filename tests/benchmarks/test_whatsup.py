import json
from collections import Counter

import pytest

from pytest_vlmcomp.benchmarks import whatsup
from tests.support import benchmark_checks as checks
from tests.support.benchmark_checks import load, photo
from tests.support.benchmark_files import drive_url, put, set_official_rows, tarred
from tests.support.fake_models import Encoder

A, B = ("left_of", "right_of", "on", "under"), ("left_of", "right_of", "in-front_of", "behind")


def rows_of(sets, places=A, folder="controlled_images"):
    return [
        {
            "image_path": f"data/{folder}/cup-{n}_{place}_table.jpeg",
            "caption_options": [f"{word} {n} {place}" for word in ("true", "b", "c", "d")],
        }
        for n in range(sets)
        for place in places
    ]


def write(folder, rows, file="controlled_images_dataset.json"):
    put(folder / "whatsup" / file, rows)
    for number, row in enumerate(rows):
        put(folder / "whatsup" / row["image_path"].removeprefix("data/"), photo(number))


@pytest.mark.parametrize(("name", "places", "stem"), [("a", A, "images"), ("b", B, "clevr")])
def test_pairs_and_sets_stand_or_fall_together(tmp_path, monkeypatch, name, places, stem):
    rows = rows_of(2, places, f"controlled_{stem}")
    write(tmp_path, rows, f"controlled_{stem}_dataset.json")
    monkeypatch.setenv("FAKE_WRONG", f"0 ({places[2]}|{places[3]})")
    found = checks.accuracies(Encoder(), f"whatsup/{name}", tmp_path)
    assert found == {name: 75, f"{name}_pair": 75, f"{name}_set": 50}


def test_part_of_a_set_or_a_pair_is_in_neither_measure(tmp_path):
    write(tmp_path, rows_of(1)[:3])
    examples = load("whatsup/a", tmp_path).subsets[0].examples
    assert [tuple(map(bool, e.bundles)) for e in examples] == [(0, 1), (0, 1), (0, 0)]
    assert checks.accuracies(Encoder(), "whatsup/a", tmp_path) == {"a": 100, "a_pair": 100}


def test_a_limit_takes_whole_sets(tmp_path):
    write(tmp_path, rows_of(5))
    examples = load("whatsup/a", tmp_path, limit=10).subsets[0].examples
    assert list(Counter(example.bundles[0] for example in examples).values()) == [4, 4]


@pytest.mark.parametrize(
    ("name", "image"), [("coco_two", "val2017/000000000042.jpg"), ("vg_one", "vg_images/42.jpg")]
)
def test_a_natural_photo_is_found_by_its_number(tmp_path, name, image):
    put(tmp_path / "whatsup" / whatsup.SUBSETS[name][1], [[42, "true", "false"]])
    put(tmp_path / "whatsup" / image, photo(0))
    assert checks.accuracies(Encoder(), f"whatsup/{name}", tmp_path) == {name: 100}


def test_the_download_says_that_it_is_unpinned(server, monkeypatch):
    set_official_rows(monkeypatch, "whatsup/a", 4)
    photos = {row["image_path"].removeprefix("data/"): photo(0) for row in rows_of(1)}
    server.mirror(drive_url(whatsup.SUBSETS["a"][2]), json.dumps(rows_of(1)).encode())
    server.mirror(drive_url(whatsup.ARCHIVES["controlled_images"]), tarred(photos))
    benchmark = load("whatsup/a")
    assert [example.id for example in benchmark.subsets[0].examples] == ["0", "1", "2", "3"]
    assert "unpinned" in benchmark.notes[0]


def test_chance_and_scorers(tmp_path):
    write(tmp_path, rows_of(100))
    chances = {"a": 25, "a_pair": 100 / 16, "a_set": 100 / 256}
    checks.assert_ties_lose_and_guesses_score_chance("whatsup/a", tmp_path, chances)
    checks.assert_every_scorer_works_with_demonstrations("whatsup/a", tmp_path)


@pytest.mark.real_data
def test_the_real_rows_are_103_whole_sets(shared, tmp_path):
    assert load("whatsup/a", shared / "data").subsets == ()
    rows = json.loads((shared / "data/whatsup/controlled_images_dataset.json").read_bytes())
    write(tmp_path, rows)
    examples = load("whatsup/a", tmp_path).subsets[0].examples
    for level, (size, count) in enumerate([(4, 103), (2, 206)]):
        assert list(Counter(e.bundles[level] for e in examples).values()) == [size] * count
