import subprocess
import sys
import zipfile

import pytest

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.sources import downloads
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.downloads import fetch
from tests.support.benchmark_files import put, sha256, tarred, zipped
from tests.support.file_server import serving

URL = "https://example.invalid/files/data.bin"
BODY = bytes(range(256)) * 2000


def test_a_file_is_announced_and_downloaded_once(server, tmp_path, capsys):
    server.mirror(URL, BODY)
    for _ in range(2):
        assert fetch(URL, tmp_path / "a" / "data.bin", sha256(BODY)).read_bytes() == BODY
    assert len(server.requests) == 1
    output = capsys.readouterr()
    assert URL in output.err
    assert "100%" in output.err
    assert output.out == ""


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 401}, "HTTP 401"),
        ({"status": 404}, "HTTP 404"),
        ({"body": b"<html>Sign in</html>", "content_type": "text/html; charset=utf-8"}, "HTML"),
        ({"body": BODY[::-1]}, "checksum"),
    ],
)
def test_a_bad_reply_leaves_nothing_behind(server, tmp_path, reply, cause):
    server.mirror(URL, **reply)
    with pytest.raises(DataUnavailable, match=cause):
        fetch(URL, tmp_path / "data.bin", sha256(BODY))
    assert not list(tmp_path.glob("data*"))


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_transfer_is_taken_up_again(server, tmp_path, honours_ranges):
    server.mirror(URL, BODY, breaks_after=[2**17], honours_ranges=honours_ranges)
    assert fetch(URL, tmp_path / "data.bin", None).read_bytes() == BODY
    assert [r.headers.get("Range") for r in server.requests] == [None, f"bytes={2**17}-"]


def test_a_later_run_resumes_where_the_last_gave_up(server, tmp_path):
    server.mirror(URL, BODY, breaks_after=[2**16] * 4)
    with pytest.raises(DataUnavailable, match="run again to resume"):
        fetch(URL, tmp_path / "data.bin", None)
    assert not (tmp_path / "data.bin").exists()
    assert fetch(URL, tmp_path / "data.bin", None).read_bytes() == BODY
    assert server.requests[-1].headers["Range"] == f"bytes={2**18}-"


@pytest.mark.parametrize(
    ("name", "stale"),
    [("data.bin.part", b"other"), ("data.bin.part", BODY * 2), ("data.bin", b"damaged")],
    ids=["other start", "too long", "damaged"],
)
def test_a_stale_file_is_replaced(server, tmp_path, name, stale):
    server.mirror(URL, BODY)
    put(tmp_path / name, stale)
    assert fetch(URL, tmp_path / "data.bin", sha256(BODY)).read_bytes() == BODY


def test_a_draft_that_was_whole_is_not_downloaded_again(server, tmp_path):
    server.mirror(URL, BODY)
    put(tmp_path / "data.bin.part", BODY)
    assert fetch(URL, tmp_path / "data.bin", sha256(BODY)).read_bytes() == BODY
    assert [r.headers.get("Range") for r in server.requests] == [f"bytes={len(BODY)}-"]


def test_offline_makes_no_request_but_uses_what_is_there(server, tmp_path, monkeypatch):
    monkeypatch.setenv("VLMCOMP_OFFLINE", "1")
    with pytest.raises(DataUnavailable, match="VLMCOMP_OFFLINE"):
        fetch(URL, tmp_path / "data.bin", None)
    assert fetch(URL, put(tmp_path / "data.bin", BODY), sha256(BODY)).exists()
    assert server.requests == []


def test_a_server_that_is_down_is_one_message(server, tmp_path, monkeypatch):
    with serving() as stopped:
        monkeypatch.setenv("VLMCOMP_MIRROR", stopped.url)
    with pytest.raises(DataUnavailable, match="VLMCOMP_MIRROR: the server could not be reached"):
        fetch(URL, tmp_path / "data.bin", None)


def test_an_oversized_file_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_BYTES", 1000)
    server.mirror(URL, BODY)
    with pytest.raises(DataUnavailable, match="larger than"):
        fetch(URL, tmp_path / "data.bin", None)


def test_a_cache_that_cannot_be_written_is_one_message(server, tmp_path):
    with pytest.raises(DataUnavailable, match="VLMCOMP_HOME"):
        fetch(URL, put(tmp_path / "file", b"") / "data.bin", None)


def test_several_processes_download_once(server, tmp_path):
    server.mirror(URL, BODY * 40)
    code = (
        "import sys, pathlib; from pytest_vlmcomp.sources.downloads import fetch;"
        "print(fetch(sys.argv[1], pathlib.Path(sys.argv[2]), None).stat().st_size)"
    )
    command = [sys.executable, "-c", code, URL, str(tmp_path / "data.bin")]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert [int(p.communicate()[0]) for p in processes] == [len(BODY) * 40] * 3
    assert len(server.requests) == 1


PHOTOS = {"photos/a.jpg": b"first photo", "photos/b.jpg": b"second photo"}


def photos(kind="zip"):
    return ImageFolder((), "cache/photos", URL, fewest_images=2, kind=kind)


@pytest.mark.parametrize(("kind", "pack"), [("zip", zipped), ("tar", tarred)])
def test_an_archive_is_unpacked_and_removed(server, kind, pack):
    server.mirror(URL, pack({**PHOTOS, "__MACOSX/photos/b.jpg": b"", "in/photos/c.jpg": b"c"}))
    folder = photos(kind).unpacked()
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == [*PHOTOS.values(), b"c"]
    assert [path.name for path in folder.parent.glob("[!.]*")] == ["photos"]


BAD_ARCHIVES = {
    "half": (zipped(PHOTOS)[:120], "not a whole zip"),
    "page": (b"<html>Quota exceeded</html>", "not a whole zip"),
    "too few": (zipped({"photos/a.jpg": b"x", "other/b.jpg": b"x"}), "not at least 2"),
    "parent": (zipped({**PHOTOS, "photos/../../../out.txt": b"x"}), "outside its folder"),
    "absolute": (zipped({**PHOTOS, "/out.txt": b"x"}), "outside its folder"),
    "backslashes": (zipped({**PHOTOS, "..\\out.txt": b"x"}), "outside its folder"),
    "changed byte": (zipped(PHOTOS).replace(b"second", b"SECOND"), "damaged"),
    "swelling": (zipped({**PHOTOS, "photos/c": bytes(10**6)}, zipfile.ZIP_DEFLATED), "times its"),
    "tar, half": (tarred(PHOTOS)[:80], "not a whole tar"),
    "tar, cut in a file": (tarred(PHOTOS, "w")[:1540], "not a whole tar"),
    "tar, parent": (tarred({**PHOTOS, "../photos/out.txt": b"x"}), "outside its folder"),
}


@pytest.mark.parametrize("fault", BAD_ARCHIVES)
def test_a_bad_archive_unpacks_nothing(server, fault):
    body, cause = BAD_ARCHIVES[fault]
    server.mirror(URL, body)
    with pytest.raises(DataUnavailable, match=cause):
        photos("tar" if fault.startswith("tar") else "zip").unpacked()
    assert [path.name for path in downloads.data_home().rglob("[!.]*")] == ["cache"]
