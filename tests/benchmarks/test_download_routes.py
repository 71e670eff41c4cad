"""Every file that a benchmark downloads, with every fault that a server can put in its place."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks import aro, sugarcrepe, winoground
from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS, load_benchmark
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.sources import perturbations
from tests.support.benchmark_files import (
    COCO_URL,
    VAL2017_URL,
    coco_zip,
    drive_url,
    github_url,
    parquet,
    png,
    publish,
    put,
    sha256,
    zipped,
)

PHOTO = png("red")
CELL = {"bytes": PHOTO, "path": "1.jpg"}
VG_ROW = {
    **{f"bbox_{side}": 2 for side in "xywh"},
    "true_caption": "a on b",
    "false_caption": "b on a",
    "relation_name": "on",
    "attributes": ["big", "red"],
}
ORDER_ROW = {"correct_caption": "a b", **{f"hard_text_{k}": "b a" for k in range(1, 5)}}
PAIR = {"id": 0, "caption_0": "a b", "caption_1": "b a"}


@dataclass
class Served:
    selection: str
    main: str
    """The server's path for the annotations or the Parquet file."""
    archive: str | None = None
    data_dir: Path | None = None


def mirrored(server, url, body):
    return server.mirror(url, body).removeprefix(server.url)


def sugarcrepe_files(server, monkeypatch, folder):
    rows = json.dumps(
        {"0": {"filename": "1.jpg", "caption": "a", "negative_caption": "b"}}
    ).encode()
    monkeypatch.setitem(sugarcrepe.SHA256, "swap_obj", sha256(rows))
    return Served(
        "sugarcrepe/swap_obj",
        mirrored(server, github_url(sugarcrepe, "swap_obj.json"), rows),
        mirrored(server, VAL2017_URL, coco_zip({"1.jpg": PHOTO})),
    )


def drive_files(name):
    def serve(server, monkeypatch, folder):
        rows = json.dumps([{"image_path": "1.jpg", **VG_ROW}]).encode()
        images = zipped({"images/1.jpg": PHOTO})
        return Served(
            f"aro/{name}",
            mirrored(server, drive_url(aro.VG_FILES[name][1]), rows),
            mirrored(server, drive_url(aro.IMAGES_DRIVE_ID), images),
        )

    return serve


def karpathy_captions(name):
    def serve(server, monkeypatch, folder):
        file, images = aro.CAPTIONS[name], "val2014" if name == "coco_order" else "flickr30k-images"
        put(folder / "aro" / images / "1.jpg", PHOTO)
        rows = json.dumps([{"image": f"{images}/1.jpg", "caption": ["a b"]}]).encode()
        monkeypatch.setitem(aro.MD5, "coco_order", hashlib.md5(rows).hexdigest())
        url = f"{aro.KARPATHY_URL}/{file}"
        return Served(f"aro/{name}", mirrored(server, url, rows), data_dir=folder)

    return serve


def karpathy_photos(server, monkeypatch, folder):
    own = put(folder / "aro" / aro.CAPTIONS["coco_order"], [{"image": "1.jpg", "caption": ["a b"]}])
    monkeypatch.setitem(aro.MD5, "coco_order", hashlib.md5(own.read_bytes()).hexdigest())
    archive = mirrored(server, COCO_URL.format("val2014"), coco_zip({"1.jpg": PHOTO}, "val2014"))
    return Served("aro/coco_order", "", archive, folder)


def winoground_files(server, monkeypatch, folder):
    base = f"/datasets/{winoground.REPO}/resolve/{winoground.REVISION}/data"
    server.put(f"{base}/images.zip", zipped({"images/a.png": PHOTO, "images/b.png": PHOTO}))
    row = {**PAIR, "image_0": "a", "image_1": "b"}
    server.put(f"{base}/examples.jsonl", json.dumps(row).encode())
    return Served("winoground/pairs", f"{base}/examples.jsonl", f"{base}/images.zip")


def hub_copy(selection, repo, revision, row):
    def serve(server, monkeypatch, folder):
        return Served(selection, *publish(server, repo, revision, parquet([row])))

    return serve


HUB_COPIES = {
    repo: hub_copy(f"aro/{name}", repo, revision, row)
    for name, copies in aro.HUB_COPIES.items()
    for row in [{"image": CELL, "images": CELL, **VG_ROW, **ORDER_ROW}]
    for repo, revision in copies
}
HUB_COPIES[winoground.REPO] = hub_copy(
    "winoground/pairs",
    winoground.REPO,
    winoground.REVISION,
    {**PAIR, "image_0": CELL, "image_1": CELL},
)
WITH_BOTH_PARTS = {
    "sugarcrepe": sugarcrepe_files,
    "drive relation": drive_files("vg_relation"),
    "drive attribution": drive_files("vg_attribution"),
    "winoground files": winoground_files,
}
ROUTES = {
    "main": HUB_COPIES | WITH_BOTH_PARTS | {n: karpathy_captions(n) for n in aro.CAPTIONS},
    "archive": WITH_BOTH_PARTS | {"coco_order": karpathy_photos},
}
DAMAGED = "checksum|not valid JSON|not a whole"
FAULTS = {
    "401": (lambda body: {"status": 401}, "401"),
    "404": (lambda body: {"status": 404}, "404"),
    "page": (lambda body: {"body": b"<html>", "content_type": "text/html"}, f"HTML page|{DAMAGED}"),
    "unlabelled page": (lambda body: {"body": b"<html>"}, DAMAGED),
    "half": (lambda body: {"body": body[: len(body) // 2]}, DAMAGED),
    "escaping entry": (lambda body: {"body": zipped({"../../out": b""})}, "outside its folder"),
}
CASES = [
    (part, route, fault)
    for part, routes in ROUTES.items()
    for route in routes
    for fault in FAULTS
    if part == "archive" or fault != "escaping entry"
]


@pytest.fixture(autouse=True)
def _one_row_is_the_whole_set(monkeypatch, small_coco):
    for counts in (*OFFICIAL_ROWS.values(), aro.IMAGE_COUNTS):
        for name in counts:
            monkeypatch.setitem(counts, name, 1)
    monkeypatch.setattr(aro, "FEWEST_ROWS_PER_ATTRIBUTE_PAIR", 1)
    monkeypatch.setattr(perturbations, "_draw", lambda captions: [["a b", *["b a"] * 4]])


@pytest.mark.parametrize(("part", "route", "fault"), CASES)
def test_a_fault_is_named_and_the_next_attempt_is_clean(
    server, monkeypatch, tmp_path, part, route, fault
):
    served = ROUTES[part][route](server, monkeypatch, tmp_path)
    benchmark, subset = served.selection.split("/")
    request = DataRequest(served.data_dir, (subset,))
    path, (spoil, causes) = getattr(served, part), FAULTS[fault]
    good = server.replies[path]

    server.put(path, **spoil(good.body))
    [(_, message)] = load_benchmark(benchmark, request).unavailable
    name = path[1:]
    if name.startswith("datasets/"):
        name = name.replace("/resolve/", "@")
    [own] = [sentence for sentence in message.split("Could not download") if name in sentence]
    assert any(cause in own for cause in causes.split("|"))
    assert f"vlmcomp download {benchmark}" in message

    server.replies[path] = good
    [whole] = load_benchmark(benchmark, request).subsets
    assert not whole.is_sample
    assert whole.examples[0].images[0].open().getpixel((0, 0)) == (255, 0, 0)

    monkeypatch.setenv("VLMCOMP_OFFLINE", "1")
    assert load_benchmark(benchmark, request).subsets == (whole,)
