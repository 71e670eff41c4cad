import csv
import json
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks import sugarcrepe
from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.files import text_files
from tests.support.benchmark_files import (
    VAL2017_URL,
    coco_zip,
    github_url,
    png,
    put,
    sha256,
)

ROW = {"filename": "1.jpg", "caption": " a cat\non  a mat ", "negative_caption": "A mat on a cat."}
FILE = json.dumps({"0": ROW, "109": ROW}).encode()
FILE_URL = github_url(sugarcrepe, "swap_obj.json")


def load(data_dir=None, **options):
    return load_benchmark("sugarcrepe", DataRequest(data_dir, ("swap_obj",), **options))


@pytest.fixture
def official(server, monkeypatch, small_coco):
    """Two rows and one photo stand for the whole set."""
    monkeypatch.setitem(sugarcrepe.SIZES, "swap_obj", 2)
    monkeypatch.setitem(sugarcrepe.SHA256, "swap_obj", sha256(FILE))
    server.mirror(FILE_URL, FILE)
    server.mirror(VAL2017_URL, coco_zip({"1.jpg": png("red")}))
    return server


def test_the_download_is_whole_and_then_works_offline(official, monkeypatch):
    [subset] = load().subsets
    assert [example.id for example in subset.examples] == ["0", "109"]
    assert subset.examples[0].captions == ("a cat on a mat", "A mat on a cat.")
    assert subset.examples[0].images[0].open().getpixel((0, 0)) == (255, 0, 0)
    assert not subset.is_sample
    monkeypatch.setenv("VLMCOMP_OFFLINE", "1")
    assert load().subsets == (subset,)


def test_the_paper_protocol_leaves_captions_alone(official):
    assert load(protocol="paper").subsets[0].examples[0].captions[0] == ROW["caption"]


@pytest.mark.parametrize(
    ("own", "downloaded"), [("swap_obj.json", "val2017.zip"), ("val2017/1.jpg", "swap_obj.json")]
)
def test_only_the_missing_part_is_downloaded(official, tmp_path, own, downloaded):
    put(tmp_path / "sugarcrepe" / own, FILE)
    assert len(load(tmp_path).subsets[0].examples) == 2
    assert [Path(request.path).name for request in official.requests] == [downloaded]


def test_an_edited_file_is_a_sample_even_at_the_official_size(official, tmp_path):
    put(tmp_path / "sugarcrepe/swap_obj.json", FILE.replace(b"cat", b"dog"))
    assert load(tmp_path).subsets[0].is_sample


def test_an_official_file_with_other_line_ends_is_read_as_a_sample(official, tmp_path):
    put(tmp_path / "sugarcrepe/swap_obj.json", b"\xef\xbb\xbf" + FILE + b"\r\n")
    benchmark = load(tmp_path)
    assert benchmark.subsets[0].examples == load().subsets[0].examples
    assert "byte for byte, so it counts as a sample" in benchmark.notes[0]


def test_a_row_with_no_false_caption_is_left_out_unless_it_is_the_only_kind(official, tmp_path):
    same = {**ROW, "negative_caption": "A cat on a mat."}
    put(tmp_path / "sugarcrepe/swap_obj.json", {"0": same, "1": ROW})
    assert [example.id for example in load(tmp_path).subsets[0].examples] == ["1"]
    put(tmp_path / "sugarcrepe/swap_obj.json", {"0": same})
    with pytest.raises(UsageError, match="No row of sugarcrepe/swap_obj has a false caption"):
        load(tmp_path)


def test_a_download_with_another_checksum_is_unavailable(official):
    official.mirror(FILE_URL, FILE + b" ")
    [(name, message)] = load().unavailable
    assert name == "swap_obj"
    assert "checksum" in message


def test_with_no_photos_every_subset_gets_the_same_advice_after_one_request(server):
    benchmark = load_benchmark("sugarcrepe", DataRequest())
    [message] = {message for _, message in benchmark.unavailable}
    assert (benchmark.subsets, len(benchmark.unavailable), len(server.requests)) == ((), 7, 1)
    assert "HTTP 404" in message
    assert "--vlm-data" in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b"\xff\xfe", "not UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        (FILE.replace(b'"109"', b'"0"'), "key '0' is repeated"),
        ({}, "no rows"),
        ([ROW], "dictionary"),
        ({"7": {"filename": "1.jpg", "caption": "x"}}, "row '7', 'negative_caption'"),
        ({"7": {**ROW, "caption": " "}}, "row '7', 'caption': it is empty"),
        ({"7": {**ROW, "filename": "../1.jpg"}}, "outside its folder"),
    ],
)
def test_a_malformed_file_is_named_with_its_fault(tmp_path, content, cause):
    put(tmp_path / "sugarcrepe/swap_obj.json", content)
    with pytest.raises(UsageError, match=rf"swap_obj\.json.*{cause}"):
        load(tmp_path)


def test_an_oversized_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_BYTES", 10)
    put(tmp_path / "sugarcrepe/swap_obj.json", FILE)
    with pytest.raises(UsageError, match="over the limit"):
        load(tmp_path)


@pytest.mark.real_data
def test_the_real_sample_has_the_reference_rows(shared):
    benchmark = load_benchmark("sugarcrepe", DataRequest(shared / "data"))
    examples = [example for subset in benchmark.subsets for example in subset.examples]
    with (shared / "reference/siglip.csv").open() as file:
        expected = {(row["subset"], row["id"]) for row in csv.DictReader(file)}
    assert {(example.subset, example.id) for example in examples} == expected
    assert all(subset.is_sample for subset in benchmark.subsets)
    assert all(Path(example.images[0].location).is_file() for example in examples)
