import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.sources.parquet import HubCopy
from tests.support.benchmark_files import parquet, png, put, sha256

RED, BLUE = png("red"), png("blue")


def shard(*cells):
    return parquet([{"image": {"bytes": content, "path": path}} for content, path in cells])


def images_of(files=()):
    rows, folder = HubCopy("me/x", "r", ("image",), 4).read(list, files)
    return [(row["image"], (folder / row["image"]).read_bytes()) for row in rows]


def test_an_image_keeps_its_name_unless_another_has_it(tmp_path):
    files = [
        put(tmp_path / "0.parquet", shard((RED, "x/a.png"), (BLUE, "A.png"))),
        put(tmp_path / "1.parquet", shard((RED, "a.png"), (BLUE, "a b.png"))),
    ]
    expected = [("a.png", RED), (sha256(BLUE)[:32], BLUE)]
    assert images_of(files) == expected * 2
    put(files[1], b"version https://git-lfs")
    with pytest.raises(UsageError, match=r"1\.parquet is damaged"):
        images_of(files)


def test_what_the_first_release_unpacked_is_used_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("VLMCOMP_HOME", str(tmp_path))
    put(tmp_path / "data/v1/hub/me--x/r/rows.json", b'{"format": 1, "rows": [{"image": "a.png"}]}')
    put(tmp_path / "data/v1/hub/me--x/r/images/a.png", RED)
    assert images_of() == [("a.png", RED)]
