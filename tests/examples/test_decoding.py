import hashlib
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pytest_vlmcomp.benchmarks.shapes import demonstration_examples
from pytest_vlmcomp.examples.picture import BLANK, Picture, PictureError, as_seen, source_digest

decode = Picture.open
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8))
RED, WHITE = (255, 0, 0), (255, 255, 255)
PRESS_PROFILE = Path("/usr/share/color/icc/ghostscript/default_cmyk.icc")


@pytest.fixture
def saved(tmp_path):
    def save(image, name="a.png", crop=None, **options):
        image.save(tmp_path / name, **options)
        return Picture(name, str(tmp_path / name), crop)

    return save


@pytest.mark.parametrize("crop", [None, (5, 6, 30, 20), (-4, -4, 70, 50)])
def test_a_plain_jpeg_gives_pillows_pixels(saved, crop):
    picture = saved(NOISE, "a.jpg", crop)
    with Image.open(picture.location) as image:
        assert decode(picture).tobytes() == image.convert("RGB").crop(crop).tobytes()


@pytest.mark.parametrize(
    ("image", "name", "options", "seen"),
    [
        (Image.new("L", (8, 8), 90), "a.png", {}, (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "a.png", {}, WHITE),
        (Image.new("P", (8, 8), RED), "a.gif", {}, RED),
        (Image.new("P", (8, 8), RED), "a.png", {"transparency": 0}, WHITE),
        (Image.new("RGB", (8, 8), RED), "a.png", {"transparency": RED}, WHITE),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "a.png", {}, WHITE),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 128)), "a.png", {}, (255, 127, 127)),
        (Image.new("LA", (8, 8), (0, 0)), "a.png", {}, WHITE),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", {}, RED),
        (Image.new("I;16", (8, 8), 100 * 257), "a.png", {}, (100, 100, 100)),
        (Image.new("I;16", (8, 8), 300), "a.png", {"transparency": 300}, WHITE),
        (Image.new("I;16B", (8, 8), 100 * 257), "a.tiff", {}, (100, 100, 100)),
        (Image.new("I;16", (8, 8), 100 * 257), "a.jp2", {}, (100, 100, 100)),
        (Image.new("I", (8, 8), 100 * 257), "a.pgm", {}, (100, 100, 100)),
        (Image.new("RGB", (8, 8), RED), "a.jpg", {"format": "WEBP", "lossless": True}, RED),
    ],
)
def test_every_mode_looks_as_it_does_on_a_white_page(saved, image, name, options, seen):
    decoded = decode(saved(image, name, **options))
    assert decoded.mode == "RGB"
    assert decoded.getpixel((4, 4)) == pytest.approx(seen, abs=1)


def tiff(pixels, bits, zero_is_white=False, signed=False):
    """Two grey pixels, in layouts that Pillow reads but does not write."""
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: int(not zero_is_white), 273: 8, 278: 1}
    tags |= {279: len(pixels), 339: 2 if signed else 1}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I8sH", 16, pixels, len(tags)) + entries + bytes(4)


DEEP_GREYS = {
    "12-bit TIFF": tiff(b"\x66\x6f\xff", 12),
    "16-bit TIFF": tiff(struct.pack("<2H", 0x6666, 0xFFFF), 16),
    "inverted TIFF": tiff(struct.pack("<2H", 0x9999, 0), 16, zero_is_white=True),
    "10-bit PGM": b"P5 2 1 1023\n" + struct.pack(">2H", 409, 1023),
    "12-bit PGM in text": b"P2 2 1 4095\n1638 4095\n",
}


@pytest.mark.parametrize("kind", DEEP_GREYS)
def test_deep_greys_are_scaled_by_their_own_range(tmp_path, kind):
    (tmp_path / "a").write_bytes(DEEP_GREYS[kind])
    expected = bytes([102] * 3 + [255] * 3)
    assert decode(Picture("a", str(tmp_path / "a"))).tobytes() == expected
    with Image.open(tmp_path / "a") as image:
        assert as_seen(image).tobytes() == expected


@pytest.mark.parametrize(
    "content",
    [tiff(struct.pack("<2h", 9, 32767), 16, signed=True), tiff(struct.pack("<2I", 102, 255), 32)],
    ids=["signed", "32 bits with small values"],
)
def test_greys_with_no_set_range_are_refused(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(PictureError, match="no set brightness"):
        decode(Picture("a", str(tmp_path / "a")))
    with pytest.raises(ValueError, match="no set brightness"):
        as_seen(Image.fromarray(np.full((2, 2), 255, np.int32)))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tiff"])
def test_exif_rotation_is_applied_once_and_before_the_crop(saved, name):
    sideways = Image.new("RGB", (64, 32), "white")
    sideways.paste(RED, (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to view, so the left half goes on top.
    picture = saved(sideways, name, exif=exif)
    upright = decode(picture)
    assert upright.size == (32, 64)
    assert 0x0112 not in upright.getexif()
    assert upright.getpixel((16, 8)) == pytest.approx(RED, abs=8)
    bottom = decode(Picture(name, picture.location, (0, 48, 32, 64)))
    assert bottom.getpixel((8, 8)) == pytest.approx(WHITE, abs=8)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_half_a_file_is_refused(saved, name):
    picture = saved(NOISE, name)
    os.truncate(picture.location, Path(picture.location).stat().st_size // 2)
    with pytest.raises(PictureError, match=name) as caught:
        decode(picture)
    assert caught.value.picture == picture


@pytest.mark.parametrize("read", [decode, source_digest])
def test_what_is_not_a_file_is_refused(tmp_path, read):
    with pytest.raises(PictureError, match="no such file"):
        read(Picture("a", str(tmp_path / "gone.jpg")))
    with pytest.raises(PictureError, match="not a file"):
        read(Picture("a", str(tmp_path)))


def test_other_faults_name_their_cause(saved, tmp_path):
    (tmp_path / "page.jpg").write_text("<html>Sign in</html>")
    for picture, cause in [
        (Picture("page", str(tmp_path / "page.jpg")), "none of the formats"),
        (saved(NOISE, crop=(5, 5, 5, 9)), "is empty"),
        (saved(NOISE, crop=(0, 0, 9000, 9000)), "80,000,000 pixels"),
        (saved(Image.new("F", (4, 4), 0.5), "f.tiff"), "floating-point"),
        (saved(Image.new("I", (4, 4), 70000), "i.tiff"), "32-bit"),
    ]:
        with pytest.raises(PictureError, match=cause):
            decode(picture)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side):
    (tmp_path / "a.ppm").write_text(f"P6 {side} {side} 255\n")
    with pytest.raises(PictureError, match="80,000,000 pixels"):
        decode(Picture("a", str(tmp_path / "a.ppm")))


def test_crops_share_one_decoding_and_cannot_spoil_it(saved, monkeypatch):
    picture = saved(NOISE)
    opened = []
    real_open = Image.open
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(a) or real_open(*a, **k))
    decode(picture).paste(RED, (0, 0, 60, 40))
    boxes = [(n, n, n + 9, n + 9) for n in range(30)]
    with ThreadPoolExecutor(4) as pool:
        crops = pool.map(decode, [Picture("a", picture.location, box) for box in boxes])
    assert [crop.tobytes() for crop in crops] == [NOISE.crop(box).tobytes() for box in boxes]
    assert len(opened) == 1


def test_a_changed_file_is_read_again(saved, tmp_path):
    for second, colour in enumerate((RED, WHITE)):
        picture = saved(Image.new("RGB", (8, 8), colour), "a.bmp", crop=(0, 0, 2, 2))
        os.utime(picture.location, (second, second))
        assert decode(picture).getpixel((0, 0)) == colour
        content = (tmp_path / "a.bmp").read_bytes()
        assert source_digest(picture) == hashlib.sha256(content).hexdigest()


def test_blank_and_drawn_pictures_need_no_file():
    first, second = (example.images[0] for example in demonstration_examples()[:2])
    assert len(decode(BLANK).getcolors()) == 1
    assert decode(first).mode == "RGB"
    assert decode(first).tobytes() != decode(second).tobytes()
    assert len({source_digest(picture) for picture in (first, second, BLANK)}) == 3


@pytest.mark.skipif(not PRESS_PROFILE.exists(), reason="needs Ghostscript's CMYK profile")
def test_cmyk_goes_through_its_profile(saved):
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    picture = saved(cyan, "a.jpg", icc_profile=PRESS_PROFILE.read_bytes())
    # Cyan ink is a sky blue on paper, far from the screen's (0, 255, 255).
    assert decode(picture).getpixel((4, 4)) == pytest.approx((0, 174, 239), abs=6)
