"""Captioned photos as people keep them for training."""

import io
import json
import tarfile

import pytest
from PIL import Image

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.tables.loading import load_table
from pytest_vlmcomp.tables.photos import read_photos
from pytest_vlmcomp.tables.reference import TableRef


def png(width=2):
    Image.new("RGB", (width, 2)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(source, **options):
    photos = read_photos(TableRef.of(source, **options))
    return {picture.name: texts for picture, texts in photos.captions.items()}, photos.notes


@pytest.mark.parametrize(
    ("header", "options"),
    [("image,caption", ""), ("filepath\ttitle", ""), ("Path;en", "#image=path,caption=en")],
)
def test_a_table_needs_no_false_captions(tmp_path, header, options):
    rows = "a.jpg,x\nb.jpg,y\na.jpg,z\na.jpg,x".replace(",", header.strip("Pabcefghilmnopt"))
    path = write(tmp_path, {"train.csv": f"{header}\n{rows}"})
    assert read(f"{path}{options}") == ({"a.jpg": ("x", "z"), "b.jpg": ("y",)}, ())


def test_only_true_captions_are_read_and_each_goes_to_its_image():
    rows = [
        {"image": "a", "caption": ["a1", "a2"], "negative_caption": "false"},
        {"image": "b", "caption": "b1", "negative_image": "c", "negative_caption": "c1"},
        {"image": "d", "caption": "d1", "negative_image": "uncaptioned"},
        {"image_0": "e", "image_1": "f", "caption_0": "e1", "caption_1": "f1"},
    ]
    assert read(rows) == ({"a": ("a1", "a2"), **{name: (f"{name}1",) for name in "bcdef"}}, ())


def test_long_and_missing_captions_are_counted_and_left_out(tmp_path):
    rows = ["a,fine", "b,", "c,NA", "d,#N/A", "e," + "x" * 2001, ",", "f,['Tis the season"]
    captions, notes = read(write(tmp_path, {"a.csv": "\n".join(["image,caption", *rows])}))
    assert captions == {"a": ("fine",), "f": ("['Tis the season",)}
    assert notes == (
        "Left out 3 captions (line 3, line 4 and 1 more): it is missing.",
        "Left out 1 caption (line 6): it is over the limit of 2,000 characters.",
    )
    with pytest.raises(UsageError, match=r"has no usable captions\. Left out 1 caption"):
        read([{"image": "a", "caption": None}])
    with pytest.raises(UsageError, match="row 1: image: it is empty"):
        read([{"image": "", "caption": "whose?"}])


def test_a_text_file_beside_each_image(tmp_path):
    write(tmp_path, dict.fromkeys(["x/a.JPG", "x/._a.JPG", "b.v2.png", "c.png"], png()))
    with pytest.raises(UsageError, match="holds no table"):
        read(tmp_path)
    texts = {
        "x/a.txt": "\ufeffa cat\r\n\r\na pet\r\n",
        "b.v2.txt": "1girl",
        "b.v2.caption": "a girl",
    }
    write(tmp_path, texts)
    captions, notes = read(tmp_path)
    assert captions == {"x/a.JPG": ("a cat", "a pet"), "b.v2.png": ("a girl",)}
    assert notes == ("Left out 1 caption (c.png): it is missing.",)
    with pytest.raises(UsageError, match="vlmcomp make"):
        load_table(TableRef.of(tmp_path), DataRequest())
    write(tmp_path, {"x/a.png": png(3)})
    with pytest.raises(UsageError, match=r"a\.txt could describe a\.JPG or a\.png"):
        read(tmp_path)


def shard(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, body in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return content.getvalue()


def test_webdataset_shards(tmp_path):
    first = {"0.jpg": png(1), "0.json": b"{}", "1.PNG": png(2), "1.txt": "un café".encode()}
    second = {"0.webp": png(3), "0.txt": b"three", "0.de.txt": b"drei"}
    path = write(tmp_path, {"[a]/0.tar": shard(first), "[a]/1.tar": shard(second)})
    for _ in ("unpacking", "from the cache"):
        photos = read_photos(TableRef.of(path.parent))
        widths = {picture.open().width: texts for picture, texts in photos.captions.items()}
        assert widths == {2: ("un café",), 3: ("three",)}
        assert photos.notes == ("Left out 1 caption (0.tar/0): it is missing.",)
    assert list(read(f"{path}#caption=de.txt")[0].values()) == [("drei",)]
    with pytest.raises(UsageError, match="as a WebDataset shard"):
        read(write(tmp_path, {"cut.tar": shard(second)[:530]}))


def coco(folder, images, captions):
    document = {
        "images": [{"id": key, "file_name": name} for key, name in images],
        "annotations": [{"image_id": key, "caption": text} for key, text in captions],
    }
    return write(folder, {"annotations/captions.json": json.dumps(document)})


def test_a_coco_file(tmp_path):
    images = [(1, "a.jpg"), (2, "b.jpg"), (3, "c.jpg"), (1, "a.jpg")]
    path = coco(tmp_path, images, [(1, " A cat. \n"), ("1", "a pet"), (2, None)])
    photos = read_photos(TableRef.of(f"{path}#images=val2017", folder=tmp_path))
    [(picture, captions)] = photos.captions.items()
    assert (picture.location, captions) == (str(tmp_path / "val2017/a.jpg"), ("A cat.", "a pet"))
    assert photos.notes == ("Left out 2 captions (b.jpg, c.jpg): it is missing.",)
    with pytest.raises(UsageError, match="has no splits"):
        read(path, split="train")


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([(1, "a.jpg"), (1, "b.jpg")], r"a\.jpg and b\.jpg both have the id 1"),
        ([(1, "a.jpg"), ("1", "b.jpg")], "both have the id 1"),
        ([(2, "a.jpg")], "'1' is missing"),
    ],
)
def test_a_coco_caption_must_have_one_photo(tmp_path, images, cause):
    with pytest.raises(UsageError, match=cause):
        read(coco(tmp_path, images, [(1, "a cat")]))


def test_a_karpathy_file_gives_one_split(tmp_path):
    images = [
        {"filepath": "val", "filename": f"{split}.jpg", "split": split, "sentences": [{"raw": "x"}]}
        for split in ("train", "test")
    ]
    path = write(tmp_path, {"dataset_coco.json": json.dumps({"images": images})})
    assert list(read(path)[0]) == ["val/test.jpg"]
    assert list(read(path, split="train")[0]) == ["val/train.jpg"]
