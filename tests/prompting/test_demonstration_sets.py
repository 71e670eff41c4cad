import csv
import hashlib
import io
import json

import pytest
import yaml
from PIL import Image

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.prompting import demonstration_sets
from pytest_vlmcomp.prompting.demonstration_sets import is_on_disk, load_demonstrations, set_name
from pytest_vlmcomp.sources.archives import VAL2017
from tests.support.benchmark_files import VAL2017_URL, coco_zip, png, put
from tests.support.file_server import serving_downloads

REAL = yaml.safe_load((demonstration_sets._SETS / "real.yaml").read_bytes())
ONE = "demonstrations:\n- image: img\\a.png\n  caption: a  cat\n  negative_caption: a dog\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "My pets" / "img").mkdir(parents=True)
    Image.new("RGB", (2, 2)).save(tmp_path / "My pets" / "img" / "a.png")
    return tmp_path / "My pets"


@pytest.fixture
def server(monkeypatch):
    with serving_downloads(monkeypatch) as server:
        yield server


@pytest.mark.parametrize(
    ("ref", "name"),
    [
        ("real", "real"),
        ("a/b/kitchen v2.yaml", "kitchen-v2"),
        ("a/pets/demos.yaml", "pets"),
        ("a/pets/", "pets"),
        ("a/pets.v2", "pets.v2"),
        ("./real", "own-real"),
        ("Synthetic.yml", "own-Synthetic"),
    ],
)
def test_set_name(ref, name):
    assert set_name(ref) == name


def test_a_file_or_its_folder(folder):
    (folder / "demos.yaml").write_text("format: 1\nname: Pets\nmade_with: {seed: 1}\n" + ONE)
    loaded = load_demonstrations(str(folder), None)
    assert loaded == load_demonstrations(str(folder / "demos.yaml"), None)
    assert loaded.name == "My-pets"
    [one] = loaded.demonstrations
    assert (one.image.name, one.caption, one.negative_caption) == ("img/a.png", "a cat", "a dog")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'demonstrations' is missing"),
        ("demonstrations: []", "at least 1"),
        ("format: 2\n" + ONE, "line 1: format"),
        (ONE.replace("a  cat", "' '"), "line 3: .*caption: it is empty"),
        (ONE.replace("a dog", "A cat."), "line 2: .*are the same"),
        (ONE.replace("negative_caption", "negative caption"), "line 4.*mean 'negative_caption'"),
        (ONE.replace("a.png", "b.png"), r"demonstration 1: .*b\.png: there is no such file"),
        (ONE.replace("img\\a.png", "demos.yaml"), "none of the formats"),
    ],
)
def test_a_fault_is_named(folder, text, message):
    (folder / "demos.yaml").write_text(text)
    with pytest.raises(UsageError, match=rf"demos\.yaml.*{message}"):
        load_demonstrations(str(folder), None)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'synthetic'"):
        load_demonstrations("synthetc", None)


def test_drawn_needs_no_file():
    drawn = load_demonstrations("drawn", None).demonstrations
    assert len({one.image.open().tobytes() for one in drawn}) == 8
    assert all(one.caption != one.negative_caption for one in drawn)


@pytest.mark.parametrize("name", ["real", "synthetic"])
def test_offline_the_message_offers_another_set(name, tmp_path):
    with pytest.raises(DataUnavailable, match=r"VLMCOMP_OFFLINE.*--vlm-demos drawn"):
        load_demonstrations(name, tmp_path)


def test_another_photo_at_the_url_is_refused(server):
    server.mirror(REAL["base_url"] + REAL["photos"][0]["image"], b"something else")
    with pytest.raises(UsageError, match="checksum"):
        load_demonstrations("real", None)


def test_synthetic_is_downloaded_once_and_read_in_order(server, tmp_path, monkeypatch):
    listing = yaml.safe_load((demonstration_sets._SETS / "synthetic.yaml").read_bytes())
    names = [name.removeprefix("images/") for name in listing["sha256"] if "/" in name]
    captions = {str(n): {name: [f"true  {n}", f"false {n}"]} for n, name in enumerate(names, 1)}
    Image.new("RGB", (2, 2)).save(webp := io.BytesIO(), "WEBP")
    for name in listing["sha256"]:
        body = webp.getvalue() if "/" in name else json.dumps(captions).encode()
        server.mirror(listing["base_url"] + name, body)
        listing["sha256"][name] = hashlib.sha256(body).hexdigest()
    (tmp_path / "synthetic.yaml").write_text(yaml.safe_dump(listing))
    monkeypatch.setattr(demonstration_sets, "_SETS", tmp_path)

    loaded = load_demonstrations("synthetic", None)
    assert [one.image.name for one in loaded.demonstrations] == names
    assert [one.caption for one in loaded.demonstrations] == [f"true {n}" for n in range(1, 6)]
    assert loaded.demonstrations[0].image.open().size == (2, 2)
    assert load_demonstrations("synthetic", None) == loaded
    assert len(server.requests) == 6
    assert is_on_disk("synthetic", None)


@pytest.mark.real_data
def test_the_real_photos_from_disk_and_by_download(shared, server):
    on_disk = load_demonstrations("real", shared / "data").demonstrations
    assert len(on_disk) == 8
    assert not server.requests
    assert (is_on_disk("real", shared / "data"), is_on_disk("real", None)) == (True, False)
    for path in (shared / "data" / "demos").iterdir():
        server.mirror(REAL["base_url"] + path.name, path.read_bytes())
    fetched = load_demonstrations("real", None).demonstrations
    assert [one.image.open() for one in fetched] == [one.image.open() for one in on_disk]
    with (shared / "data" / "credits.csv").open() as file:
        credits = {r["sha256"]: f"{r['licence']}, {r['flickr_url']}" for r in csv.DictReader(file)}
    assert all(photo["credit"] == credits[photo["sha256"]] for photo in REAL["photos"])


REAL_PHOTOS = {photo["image"]: png((n, 0, 0)) for n, photo in enumerate(REAL["photos"])}


def test_the_real_photos_come_from_the_unpacked_archive():
    for name, content in REAL_PHOTOS.items():
        put(VAL2017.path / name, content)
    assert is_on_disk("real", None)
    assert len(load_demonstrations("real", None).demonstrations) == 8


def test_a_photo_with_other_bytes_is_taken_from_the_archive_or_stops_the_run(server):
    for name in REAL_PHOTOS:
        server.mirror(REAL["base_url"] + name, png("blue"))
    with pytest.raises(UsageError, match=r"checksum.*val2017\.zip.*404.*--vlm-demos drawn"):
        load_demonstrations("real", None)
    server.mirror(VAL2017_URL, coco_zip(REAL_PHOTOS))
    found = load_demonstrations("real", None).demonstrations
    assert [one.image.open().getpixel((0, 0)) for one in found] == [(n, 0, 0) for n in range(8)]
