import json
import subprocess
import sys

import pytest

from pytest_vlmcomp.benchmarks import aro
from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from tests.support.benchmark_files import (
    boxed_png,
    drive_url,
    parquet,
    png,
    publish,
    put,
    set_official_rows,
    zipped,
)

CAPTIONS = {"true_caption": "the cup is on the mat", "false_caption": "the mat is on the cup"}
BOX = {"bbox_x": 2, "bbox_y": 3, "bbox_w": 4, "bbox_h": 5}
FILE, DRIVE_ID = aro.VG_FILES["vg_relation"]
MTEB, PREDECESSOR = aro.HUB_COPIES["vg_relation"]


def row(**columns):
    return {"image_path": "1.jpg", **BOX, **CAPTIONS, **columns}


def load(name, data_dir=None, **options):
    return load_benchmark("aro", DataRequest(data_dir, (name,), **options))


def load_rows(folder, name, rows, **options):
    put(folder / "aro" / aro.VG_FILES[name][0], rows)
    put(folder / "aro/images/1.jpg", boxed_png())
    return load(name, folder, **options).subsets[0]


def assert_shows_the_box(example):
    assert example.images[0].open().getcolors() == [(20, (0, 0, 255))]
    assert example.captions == tuple(CAPTIONS.values())


RELATIONS = [row(relation_name=name) for name in ["on"] * 90 + ["behind"] * 10 + ["near"] * 10]


def test_relation_rows_are_cropped_grouped_and_filtered(tmp_path):
    subset = load_rows(tmp_path, "vg_relation", RELATIONS)
    assert_shows_the_box(subset.examples[0])
    assert [example.id for example in subset.examples] == [str(n) for n in range(110)]
    flags = {(example.group, example.counted) for example in subset.examples}
    assert flags == {("on", True), ("behind", True), ("near", False)}
    assert subset.rules.macro
    assert subset.is_sample
    assert len(aro.uncounted_relations()) == 157


@pytest.mark.parametrize("generative", [False, True])
def test_the_paper_counts_every_relation(tmp_path, generative):
    subset = load_rows(tmp_path, "vg_relation", RELATIONS, protocol="paper", generative=generative)
    assert all(example.counted for example in subset.examples)
    assert (subset.rules.macro, subset.rules.ties_win) == (not generative, False)


ATTRIBUTES = [row(attributes=["big", "red"])] * 24 + [row(attributes=["red", "big"])] * 25


@pytest.mark.parametrize(
    ("protocol", "generative", "counted"),
    [("standard", False, 25), ("standard", True, 25), ("paper", False, 25), ("paper", True, 49)],
)
def test_an_ordered_attribute_pair_needs_25_rows(tmp_path, protocol, generative, counted):
    options = {"protocol": protocol, "generative": generative}
    subset = load_rows(tmp_path, "vg_attribution", ATTRIBUTES, **options)
    assert sum(example.counted for example in subset.examples) == counted


def test_the_25_rows_are_counted_before_the_limit(tmp_path):
    subset = load_rows(tmp_path, "vg_attribution", ATTRIBUTES, limit=5)
    assert [(e.group, e.counted) for e in subset.examples] == [("red_big", True)] * 5


@pytest.mark.parametrize(
    ("name", "rows", "cause"),
    [
        ("vg_attribution", ATTRIBUTES[:24], "needs 25 rows"),
        ("vg_relation", RELATIONS[-10:], "leaves out all"),
    ],
)
def test_a_sample_in_which_no_row_counts_says_why(tmp_path, name, rows, cause):
    put(tmp_path / "aro" / aro.VG_FILES[name][0], rows)
    put(tmp_path / "aro/images/1.jpg", boxed_png())
    [(_, message)] = load(name, tmp_path, limit=5).unavailable
    assert cause in message


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row(), "row 0, 'relation_name'"),
        (row(relation_name="on", bbox_w=None), "row 0, 'bbox_w'"),
        (row(relation_name="on", bbox_w=float("inf")), "row 0, 'bbox_w'"),
    ],
)
def test_a_file_without_groups_or_boxes_is_refused(tmp_path, bad, cause):
    with pytest.raises(UsageError, match=cause):
        load_rows(tmp_path, "vg_relation", [bad])


@pytest.fixture
def hub(server, monkeypatch):
    """Four rows of one photo stand for the whole set."""
    for name in aro.VG_FILES:
        set_official_rows(monkeypatch, f"aro/{name}", 4)
        monkeypatch.setitem(aro.IMAGE_COUNTS, name, 1)
    return server


def hub_row(*without, **columns):
    cells = {
        "image": {"bytes": boxed_png(), "path": "1.jpg"},
        "bbox": {"x": 2, "y": 3, "w": 4, "h": 5},
        "relation_name": "on",
        **CAPTIONS,
        **columns,
    }
    return {column: cell for column, cell in cells.items() if column not in without}


def test_a_hub_copy_is_unpacked_once_into_plain_files(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("VLMCOMP_HOME", str(tmp_path / "a [b] c"))
    publish(hub, *MTEB, parquet([hub_row()] * 3), parquet([hub_row(relation_name="near")]))
    [subset] = load("vg_relation").subsets
    assert_shows_the_box(subset.examples[0])
    assert [example.group for example in subset.examples] == ["on", "on", "on", "near"]
    assert {example.images[0].name for example in subset.examples} == {"1.jpg"}
    assert (subset.source, subset.is_sample) == ("mteb/ARO-Visual-Relation@53c1115", False)
    assert not list(tmp_path.rglob("*.parquet"))

    monkeypatch.setenv("VLMCOMP_OFFLINE", "1")
    code = (
        "import sys; from pytest_vlmcomp.benchmarks.catalogue import *;"
        "OFFICIAL_ROWS['aro']['vg_relation'] = 4;"
        "print(len(load_benchmark('aro', DataRequest()).subsets[0].examples),"
        "{'datasets', 'pyarrow', 'torch', 'spacy', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "4 set()\n"


def test_an_attribution_copy_may_have_the_authors_box_columns(hub, monkeypatch):
    monkeypatch.setattr(aro, "FEWEST_ROWS_PER_ATTRIBUTE_PAIR", 4)
    rows = [hub_row("bbox", "relation_name", attributes=["red", "big"], **BOX)] * 4
    publish(hub, *aro.HUB_COPIES["vg_attribution"][0], parquet(rows))
    example = load("vg_attribution").subsets[0].examples[0]
    assert_shows_the_box(example)
    assert example.group == "red_big"


@pytest.mark.parametrize("lacking", ["bbox", "relation_name", "image"])
def test_a_copy_that_lacks_a_column_is_passed_over_at_its_first_shard(hub, lacking):
    _, second = publish(hub, *MTEB, *[parquet([hub_row(lacking)] * 2)] * 2)
    publish(hub, *PREDECESSOR, parquet([hub_row()] * 4))
    [subset] = load("vg_relation").subsets
    assert subset.source.startswith("gowitheflow/")
    assert not hub.hits(second)
    hub.requests.clear()
    assert load("vg_relation").subsets == (subset,)
    assert hub.requests == []


def test_the_authors_files_come_last(hub):
    hub.mirror(drive_url(DRIVE_ID), json.dumps(RELATIONS[:4]).encode())
    hub.mirror(drive_url(aro.IMAGES_DRIVE_ID), zipped({"images/1.jpg": boxed_png()}))
    [subset] = load("vg_relation").subsets
    assert_shows_the_box(subset.examples[0])
    assert not subset.is_sample
    assert "unpinned" in load("vg_relation").notes[0]
    order = ["mteb/", "gowitheflow/", DRIVE_ID, aro.IMAGES_DRIVE_ID]
    assert [hub.hits(text)[0] for text in order] == hub.requests


def test_a_short_download_in_which_no_row_counts_is_not_kept(hub):
    hub.mirror(drive_url(aro.IMAGES_DRIVE_ID), zipped({"images/1.jpg": boxed_png()}))
    hub.mirror(drive_url(DRIVE_ID), json.dumps(RELATIONS[-3:]).encode())
    assert "3 rows, not 4" in load("vg_relation").unavailable[0][1]
    hub.mirror(drive_url(DRIVE_ID), json.dumps(RELATIONS[:4]).encode())
    assert len(load("vg_relation").subsets[0].examples) == 4


def test_the_users_photos_are_used_with_a_downloaded_file(hub, tmp_path):
    put(tmp_path / "aro/images/1.jpg", boxed_png())
    hub.mirror(drive_url(DRIVE_ID), json.dumps(RELATIONS[:4]).encode())
    assert_shows_the_box(load("vg_relation", tmp_path).subsets[0].examples[0])
    assert len(hub.requests) == 1


def test_the_official_number_of_rows_does_not_make_a_file_official(hub, tmp_path):
    assert load_rows(tmp_path, "vg_relation", RELATIONS[:4]).is_sample
    [note] = load("vg_relation", tmp_path).notes
    assert "aro/vg_relation" in note
    assert "no known checksum" in note


def test_the_users_file_is_never_swapped_for_a_copy(hub, tmp_path):
    put(tmp_path / "aro" / FILE, RELATIONS)
    publish(hub, *MTEB, parquet([hub_row()] * 4))
    assert load("vg_relation", tmp_path).subsets == ()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 401}, "HTTP 401"),
        ({"body": b"<html>Quota</html>", "content_type": "text/html"}, "HTML page"),
        ({"body": b"<html>Quota</html>"}, "not valid JSON"),
        ({"body": json.dumps(RELATIONS[:3]).encode()}, "3 rows, not 4"),
    ],
    ids=["401", "page", "unlabelled page", "short"],
)
def test_a_bad_drive_file_is_unavailable(hub, reply, cause):
    hub.mirror(drive_url(DRIVE_ID), **reply)
    [(_, message)] = load("vg_relation").unavailable
    assert cause in message
    assert "--vlm-data" in message


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("401", "401"),
        ("404", "404"),
        ("page", "checksum"),
        ("page for the listing", "Could not download mteb/ARO-Visual-Relation"),
        ("other bytes", "checksum"),
        ("half", "is damaged"),
        ("damaged inside", "Passed over"),
        ("no shards", "no Parquet files"),
        ("too few", "3 rows, not 4"),
        ("too many", "more than 4 rows"),
        ("cropped", "already cropped"),
    ],
)
def test_a_bad_copy_is_unavailable_and_does_not_block_a_good_one(hub, fault, cause):
    good = parquet([hub_row()] * 4)
    crops = [hub_row(image={"bytes": png((n, 0, 0)), "path": "1.jpg"}) for n in range(4)]
    shards = {
        "half": [good[: len(good) // 2]],
        "damaged inside": [good[:4] + bytes(200) + good[204:]],
        "no shards": [],
        "too few": [parquet([hub_row()] * 3)],
        "too many": [good, good],
        "cropped": [parquet(crops)],
    }.get(fault, [good])
    paths = publish(hub, *MTEB, *shards)
    if fault == "page for the listing":
        hub.put("/api/datasets/{}/tree/{}".format(*MTEB), b"<html>")
    replies = {
        "401": {"status": 401},
        "404": {"status": 404},
        "page": {"content_type": "text/html"},
        "other bytes": {"body": good[::-1]},
    }
    if fault in replies:
        hub.put(paths[0], **replies[fault])
    [(_, message)] = load("vg_relation").unavailable
    assert cause in message

    publish(hub, *MTEB, good)
    assert len(load("vg_relation").subsets[0].examples) == 4
