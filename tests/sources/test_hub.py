import json

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.sources.hub import HubCopy, hub_source, parquet_source
from tests.support.benchmark_files import parquet, png, put, sha256

RED, BLUE = png("red"), png("blue")


def shard(*cells):
    return parquet([{"image": {"bytes": content, "path": path}} for content, path in cells])


def images_of(make_source, *arguments):
    found = []

    def build(rows, folder):
        found.extend((row["image"], (folder / row["image"]).read_bytes()) for row in rows)
        return Subset("a", ())

    make_source(*arguments, list, build).read()
    return found


def test_an_image_keeps_its_name_unless_another_has_it(tmp_path):
    files = [
        put(tmp_path / "0.parquet", shard((RED, "x/a.png"), (BLUE, "A.png"))),
        put(tmp_path / "1.parquet", shard((RED, "a.png"), (BLUE, "a b.png"))),
    ]
    expected = [("a.png", RED), (sha256(BLUE)[:32], BLUE)]
    assert images_of(parquet_source, files, ("image",)) == expected * 2
    put(files[1], b"version https://git-lfs")
    with pytest.raises(UsageError, match=r"1\.parquet: a Parquet file is damaged"):
        images_of(parquet_source, files, ("image",))


def test_a_copy_is_one_split_of_one_configuration(server):
    files = {
        "red/train-0.parquet": shard((RED, "a.png")),
        "red/test-0.parquet": shard((BLUE, "a.png")),
        "dark_red/train-0.parquet": shard((BLUE, "a.png")),
    }
    server.put("/api/datasets/me/x/tree/r", json.dumps([{"path": p} for p in files]).encode())
    for path, body in files.items():
        server.put(f"/datasets/me/x/resolve/r/{path}", body)
    for split, content in (("train", RED), ("test", BLUE)):
        copy = HubCopy("me/x", "r", ("image",), 1, split=split, config="red")
        assert images_of(hub_source, copy) == [("a.png", content)]


def test_what_the_first_release_unpacked_is_used_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("VLMCOMP_HOME", str(tmp_path))
    put(tmp_path / "data/v1/hub/me--x/r/rows.json", b'{"format": 1, "rows": [{"image": "a.png"}]}')
    put(tmp_path / "data/v1/hub/me--x/r/images/a.png", RED)
    assert images_of(hub_source, HubCopy("me/x", "r", ("image",), 1)) == [("a.png", RED)]
