import json

import pytest

from pytest_vlmcomp.benchmarks import valse
from pytest_vlmcomp.examples.picture import PictureError
from tests.support import benchmark_checks as checks
from tests.support.benchmark_checks import load, photo
from tests.support.benchmark_files import github_url, put, set_official_rows, sha256, zipped


def row(n, votes=3, image=None):
    captions = {"caption": f"true {n}", "foil": f"false {n}"}
    return {"image_file": image or f"{n}.jpg", **captions, "mturk": {"caption": votes, "foil": 0}}


def test_only_validated_rows_count_and_photos_are_found_in_either_folder(tmp_path):
    long = "COCO_val2014_000000000002.jpg"
    rows = {"a": row(1, votes=2), "b": row(2, image=long), "c": row(3, votes=1)}
    put(tmp_path / "valse/foil-it.json", rows)
    files = ["valse/images/1.jpg", "sugarcrepe/val2017/000000000002.jpg"]
    paths = [str(put(tmp_path / file, photo(0))) for file in files]
    examples = load("valse/foil_it", tmp_path).subsets[0].examples
    assert [(e.id, e.images[0].name) for e in examples] == [("a", "1.jpg"), ("b", long)]
    assert [e.images[0].location for e in examples] == paths


def test_a_photo_is_missing_only_if_the_download_lacks_it_too(server, tmp_path):
    put(tmp_path / "valse/existence.json", {"a": row(1), "b": row(2)})
    put(tmp_path / "valse/images/1.jpg", photo(1))
    [(_, message)] = load("valse/existence", tmp_path).unavailable
    assert message.startswith(f"2.jpg is not in {tmp_path}/valse/images. Could not download")
    server.mirror(valse.VISUAL7W_URL, zipped({"images/3.jpg": photo(3)}))
    found, missing = load("valse/existence", tmp_path).subsets[0].examples
    assert found.images[0].open().getpixel((0, 0)) == (1, 0, 0)
    with pytest.raises(PictureError, match="no such file"):
        missing.images[0].open()


def test_the_users_file_is_official_by_its_checksum(monkeypatch, tmp_path):
    path = put(tmp_path / "valse/existence.json", {"a": row(1)})
    put(tmp_path / "valse/images/1.jpg", photo(1))
    assert load("valse/existence", tmp_path).subsets[0].is_sample
    monkeypatch.setitem(valse.SHA256, "existence", sha256(path.read_bytes()))
    assert not load("valse/existence", tmp_path).subsets[0].is_sample


@pytest.mark.real_data
def test_the_checksums_are_those_of_the_official_files(shared):
    lines = (shared / "data/valse/official.sha256").read_text().splitlines()
    listed = {name: checksum for checksum, name in map(str.split, lines)}
    assert listed == {f"{s.replace('_', '-')}.json": valse.SHA256[s] for s in valse.SUBSETS}


def test_a_subset_downloads_only_its_own_photos(server, monkeypatch):
    set_official_rows(monkeypatch, "valse/actant_swap", 1)
    rows = json.dumps({"a": row(1), "b": row(2, votes=0)}).encode()
    monkeypatch.setitem(valse.SHA256, "actant_swap", sha256(rows))
    server.mirror(github_url(valse, "actant-swap.json"), rows)
    server.mirror(valse.SWIG_URL, zipped({"images_512/1.jpg": photo(1)}))
    [subset] = load("valse/actant_swap").subsets
    assert (len(subset.examples), subset.is_sample, len(server.requests)) == (1, False, 2)


def test_chance_and_scorers(tmp_path):
    put(tmp_path / "valse/plurals.json", {n: row(n) for n in range(400)})
    for number in range(400):
        put(tmp_path / f"valse/images/{number}.jpg", photo(number))
    checks.assert_ties_lose_and_guesses_score_chance("valse/plurals", tmp_path, {"plurals": 50})
    checks.assert_every_scorer_works_with_demonstrations("valse/plurals", tmp_path)


@pytest.mark.real_data
def test_the_real_sample_has_its_valid_rows(shared):
    found = {s.name: len(s.examples) for s in load("valse", shared / "data").subsets}
    assert found == {"plurals": 31, "relations": 21, "coreference_standard": 1, "foil_it": 3}
