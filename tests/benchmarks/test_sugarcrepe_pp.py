import hashlib
import json

import pytest

from pytest_vlmcomp.benchmarks import sugarcrepe_pp
from tests.support import benchmark_checks as checks
from tests.support.benchmark_checks import load, photo
from tests.support.benchmark_files import VAL2017_URL, coco_zip, github_url, put, set_official_rows
from tests.support.fake_models import Encoder

SELECTION = "sugarcrepe_pp/swap_obj"


def row(n, **changed):
    captions = {"caption": f"true {n}", "caption2": f"true too {n}", "negative_caption": f"no {n}"}
    return {"id": n + 5, "filename": f"{n}.jpg", **captions, **changed}


def write(folder, rows):
    for number in range(len(rows)):
        put(folder / f"sugarcrepe/val2017/{number}.jpg", photo(number))
    put(folder / "sugarcrepe_pp/swap_obj.json", rows)
    return folder


def test_both_true_captions_must_win_and_a_repeated_one_never_does(tmp_path):
    write(tmp_path, [row(0), row(1, caption2="so"), row(2, negative_caption="true 2"), row(3)])
    assert [e.id for e in load(SELECTION, tmp_path).subsets[0].examples] == ["5", "6", "7", "8"]
    assert checks.accuracies(Encoder(), SELECTION, tmp_path) == {"swap_obj": 50}


def test_chance_and_scorers(tmp_path):
    write(tmp_path, [row(n) for n in range(400)])
    checks.assert_ties_lose_and_guesses_score_chance(SELECTION, tmp_path, {"swap_obj": 100 / 3})
    checks.assert_every_scorer_works_with_demonstrations(SELECTION, tmp_path)


def test_a_download_is_official_and_a_users_file_only_by_its_git_id(server, monkeypatch, tmp_path):
    set_official_rows(monkeypatch, SELECTION, 1)
    text = json.dumps([row(0)]).encode()
    server.mirror(github_url(sugarcrepe_pp, "swap_obj.json"), text)
    server.mirror(VAL2017_URL, coco_zip({"0.jpg": photo(0)}))
    assert (load(SELECTION).subsets[0].is_sample, load(SELECTION).notes) == (False, ())
    assert load(SELECTION, write(tmp_path, [row(0)])).subsets[0].is_sample
    blob = hashlib.sha1(b"blob %d\0%s" % (len(text), text)).hexdigest()
    monkeypatch.setitem(sugarcrepe_pp.FILES, "swap_obj", (1, blob))
    assert not load(SELECTION, tmp_path).subsets[0].is_sample


@pytest.mark.real_data
def test_the_real_sample_keeps_every_row(shared):
    subsets = load("sugarcrepe_pp", shared / "data").subsets
    assert [len(subset.examples) for subset in subsets] == [89, 177, 172, 72, 21]
