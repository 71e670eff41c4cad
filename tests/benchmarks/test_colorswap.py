import pytest

from pytest_vlmcomp.benchmarks import colorswap
from pytest_vlmcomp.examples.picture import PictureError
from tests.support import benchmark_checks as checks
from tests.support.benchmark_checks import load, photo
from tests.support.benchmark_files import parquet, publish, put, set_official_rows


def row(n):
    images = {f"image_{k}": f"images/img_{n}_{k}.png" for k in (1, 2)}
    captions = {"caption_1": f"red hat, blue cap {n}", "caption_2": f"blue hat, red cap {n}"}
    return {"id": n + 700, **images, **captions, "image_source": "midjourney"}


def write(folder, rows):
    put(folder / "colorswap/test.json", [row(n) for n in range(rows)])
    for number in range(2 * rows):
        put(folder / f"colorswap/images/img_{number // 2}_{number % 2 + 1}.png", photo(number))


def assert_is_the_first_row(benchmark):
    [example] = benchmark.subsets[0].examples
    assert (example.id, example.tags) == ("700", ("midjourney",))
    assert example.captions == (row(0)["caption_1"], row(0)["caption_2"])
    assert [image.open().getpixel((0, 0))[0] for image in example.images] == [0, 1]


def test_the_authors_files_are_read_and_a_missing_image_fails_its_row(tmp_path):
    write(tmp_path, 1)
    assert_is_the_first_row(load("colorswap", tmp_path))
    (tmp_path / "colorswap/images/img_0_2.png").unlink()
    with pytest.raises(PictureError, match=r"img_0_2\.png: there is no such file"):
        load("colorswap", tmp_path).subsets[0].examples[0].images[1].open()


def test_the_hub_copy_is_gated_and_unpinned(server, monkeypatch):
    set_official_rows(monkeypatch, "colorswap/pairs", 1)
    cells = {f"image_{k + 1}": {"bytes": photo(k), "path": None} for k in (0, 1)}
    publish(server, colorswap.REPO, colorswap.REVISION, parquet([row(0) | cells]), token="granted")
    assert "accept its terms" in load("colorswap").unavailable[0][1]
    monkeypatch.setenv("HF_TOKEN", "granted")
    assert_is_the_first_row(load("colorswap"))
    assert "unpinned" in load("colorswap").notes[0]


def test_chance_and_scorers(tmp_path):
    write(tmp_path, 300)
    chances = {"text": 25, "image": 25, "group": 100 / 6}
    checks.assert_ties_lose_and_guesses_score_chance("colorswap", tmp_path, chances)
    checks.assert_every_scorer_works_with_demonstrations("colorswap", tmp_path)
