import json

import pytest

from pytest_vlmcomp.benchmarks import winoground
from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.benchmarks.winoground import REPO, REVISION
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from tests.support.benchmark_files import parquet, png, publish, put, zipped

ROW = {
    "id": 7,
    "caption_0": "red, not blue",
    "caption_1": "blue rather than red",
    "image_0": "ex_7_img_0",
    "image_1": "ex_7_img_1",
    "tag": "Adjective-Color",
    "secondary_tag": "Symbolic, Series",
    "collapsed_tag": "Relation",
    "num_main_preds": 2,
}
LINE = json.dumps(ROW).encode() + b"\n"
IMAGES = {"images/ex_7_img_0.png": png("red"), "images/ex_7_img_1.png": png("blue")}


def load(data_dir=None):
    return load_benchmark("winoground", DataRequest(data_dir))


def assert_is_the_row(benchmark, *, is_sample):
    [subset] = benchmark.subsets
    [example] = subset.examples
    assert (subset.name, subset.is_sample, example.id) == ("pairs", is_sample, "7")
    assert example.captions == (ROW["caption_0"], ROW["caption_1"])
    assert [p.open().getpixel((0, 0)) for p in example.images] == [(255, 0, 0), (0, 0, 255)]
    assert example.tags == ("Relation", "Symbolic", "Series", "2 predicates")


@pytest.mark.parametrize("folder", ["winoground", "winoground/data"])
def test_official_files_are_read_in_either_layout(tmp_path, folder):
    for name, content in {"examples.jsonl": LINE, **IMAGES}.items():
        put(tmp_path / folder / name, content)
    assert_is_the_row(load(tmp_path), is_sample=True)


@pytest.mark.parametrize(
    ("content", "cause"), [(LINE * 2, "id 7 is repeated"), (LINE + b"{\n", "line 2")]
)
def test_a_malformed_file_is_refused(tmp_path, content, cause):
    put(tmp_path / "winoground/examples.jsonl", content)
    with pytest.raises(UsageError, match=cause):
        load(tmp_path)


@pytest.fixture
def hub(server, monkeypatch):
    monkeypatch.setitem(winoground.SIZES, "pairs", 1)
    return server


def test_the_official_number_of_rows_does_not_make_a_file_official(hub, tmp_path):
    for name, content in {"examples.jsonl": LINE, **IMAGES}.items():
        put(tmp_path / "winoground" / name, content)
    assert_is_the_row(load(tmp_path), is_sample=True)
    assert "winoground/pairs" in load(tmp_path).notes[0]


def test_the_gated_copy_needs_the_users_token(hub, monkeypatch):
    cells = {f"image_{k}": {"bytes": b, "path": None} for k, b in enumerate(IMAGES.values())}
    publish(hub, REPO, REVISION, b"listed with another checksum", token="granted")
    [(_, message)] = load().unavailable
    assert "401" in message
    assert "accept its terms" in message
    assert "test-token" not in message
    monkeypatch.setenv("HF_TOKEN", "granted")
    publish(hub, REPO, REVISION, parquet([ROW | cells]), token="granted")
    assert_is_the_row(load(), is_sample=False)


def test_without_parquet_files_the_original_files_are_downloaded(hub):
    publish(hub, REPO, REVISION)
    for name, body in {"examples.jsonl": LINE, "images.zip": zipped(IMAGES)}.items():
        hub.put(f"/datasets/{REPO}/resolve/{REVISION}/data/{name}", body, token="test-token")
    assert_is_the_row(load(), is_sample=False)


def test_the_hubs_offline_switch_is_obeyed(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in load().unavailable[0][1]
    assert hub.requests == []
