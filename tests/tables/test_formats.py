"""Tables as the libraries that people use write them."""

import base64
import csv
import io
import json
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.tables.cells import listed
from pytest_vlmcomp.tables.formats import is_table
from pytest_vlmcomp.tables.loading import load_table
from pytest_vlmcomp.tables.reference import TableRef

HEAD = ["image", "caption", "negative_caption"]
CAPTIONS = {"caption": "t", "negative_caption": "f"}
RED = (255, 0, 0)


def load(table, **options):
    return load_table(TableRef.of(table, **options), DataRequest())


def examples(table, **options):
    return [example for subset in load(table, **options).subsets for example in subset.examples]


def seen(table, **options):
    return [(e.images[0].open().getpixel((0, 0)), *e.captions) for e in examples(table, **options)]


def encoded(kind="PNG", size=(2, 2)):
    Image.new("RGB", size, RED).save(content := io.BytesIO(), kind)
    return content.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


PRINTERS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "objects": lambda items: np.array(items, dtype=object),
    "repr": lambda items: repr(np.array(items)),
    "items of an array": lambda items: list(np.array(items)),
    "json": json.dumps,
}


@pytest.mark.parametrize("printer", PRINTERS)
def test_a_list_in_a_csv_cell_is_the_list_in_parquet(tmp_path, printer):
    import pandas

    lists = [["a red cup", 'a dog\'s "bowl", 猫 😀', "a " * 60], ["one"], []]
    frame = pandas.DataFrame({"image": "a", "caption": [["t", "u"]] * 3, "negative_caption": lists})
    frame["negative_caption_2"] = "f"
    frame.to_parquet(tmp_path / "a.parquet")
    for column in HEAD[1:]:
        frame[column] = pandas.Series([PRINTERS[printer](x) for x in frame[column]], dtype=object)
    frame.to_csv(tmp_path / "a.csv")
    assert [len(example.captions) for example in examples(tmp_path / "a.csv")] == [6, 4, 3]
    assert examples(tmp_path / "a.csv") == examples(tmp_path / "a.parquet")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.none() | st.text("a é,'\"[]()\\\n"), max_size=4))
def test_a_printed_list_comes_back(items):
    for text in (repr(items), str(np.array(items, dtype=object)), json.dumps(items)):
        assert listed(text) == items


@pytest.mark.parametrize(
    "caption", ["[a cat]", "[sic] a cat, [asleep]", "(a cat, asleep)", '("Stop")', '["Stop"] sign']
)
def test_brackets_alone_make_no_list(caption):
    assert listed(caption) == caption


def test_a_text_column_of_parquet_that_is_not_utf_8(tmp_path):
    damaged = pyarrow.array([b"t", b"caf\xe9"]).view(pyarrow.string())
    table = pyarrow.table([["a", "b"], damaged, ["f", "f"]], names=HEAD)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(UsageError, match="row 2: caption: it is not UTF-8"):
        load(tmp_path / "a.parquet")


@pytest.mark.parametrize("ending", ["csv", "json", "parquet", "xlsx"])
def test_notes_name_unused_columns_and_machine_made_rows(tmp_path, ending):
    import pandas

    frame = pandas.DataFrame({"image": ["a", "b"], **CAPTIONS, "caption2": "u"}, index=[7, 3])
    frame["machine_made"] = ["vlmcomp make", None]
    save = getattr(frame, "to_excel" if ending == "xlsx" else f"to_{ending}")
    save(path := tmp_path / f"a.{ending}", **({"orient": "records"} if ending == "json" else {}))
    made = "a: 1 of 2 rows have machine-made false captions (vlmcomp make)."
    for _ in ("unpacking", "from the cache"):
        assert load(path).notes == (made, "a: these columns were not used: 'caption2'.")
    assert load(path, columns={"caption": ["caption", "caption2"]}).notes == (made,)


LARGE = encoded("BMP", (300, 300))
IMAGE_CELLS = {
    "bare": base64.b64encode(encoded()).decode(),
    "data URI": "data:image/png;base64," + base64.b64encode(encoded()).decode(),
    "large and wrapped": base64.encodebytes(LARGE).decode(),
    "for URLs": base64.urlsafe_b64encode(LARGE).decode().rstrip("="),
    "not decoded": base64.b64encode(encoded()),
    "bytes": encoded(),
    "feature": {"bytes": encoded(), "path": "gone.png"},
}


@pytest.mark.parametrize("kind", IMAGE_CELLS)
def test_an_image_in_a_cell(tmp_path, kind):
    import pandas

    rows = [{"image": IMAGE_CELLS[kind], **CAPTIONS}]
    pandas.DataFrame(rows).to_csv(tmp_path / "table.csv")
    pandas.DataFrame(rows).to_parquet(tmp_path / "table.parquet")
    limit = csv.field_size_limit()
    assert seen(rows) == [(RED, "t", "f")]
    assert (
        examples(rows) == examples(tmp_path / "table.csv") == examples(tmp_path / "table.parquet")
    )
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("data:image/png;base64," + "A" * 4001, "cut or damaged"),
        ("A." * 4000, "over the limit of 1,000"),
        (np.zeros((99, 99, 3)), "expected a path, an image file's bytes or a PIL image"),
        (float("nan"), "it is empty"),
    ],
    ids=["cut", "long", "array", "gap"],
)
def test_a_bad_image_cell_is_not_printed_whole(cell, cause):
    with pytest.raises(UsageError, match=f"row 1: image: .*{cause}") as caught:
        load([{"image": cell, **CAPTIONS}])
    assert len(str(caught.value)) < 200


def test_heic_is_named_whatever_the_files_name(tmp_path):
    for brands in (b"heic\0\0\0\0mif1heic", b"mif1\0\0\0\0mif1heic"):
        path = write(tmp_path / "a.jpg", b"\0\0\0\x18ftyp" + brands + bytes(99))
        with pytest.raises(PictureError, match="HEIC"):
            Picture("a", str(path)).open()


def test_rows_in_memory(tmp_path, monkeypatch):
    import pandas

    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "a.png", encoded())
    cells = ["a.png", path, encoded(), Image.new("RGB", (2, 2), RED)]
    rows = [{"id": np.int64(n), "photo": cell, **CAPTIONS} for n, cell in enumerate(cells)]
    for table in (rows, pandas.DataFrame(rows)):
        assert seen(table, columns={"image": "photo"}) == [(RED, "t", "f")] * 4
    assert hash(TableRef.of(rows)) != hash(TableRef.of(rows, name="other"))
    for table, cause in (({"image": []}, "not a dict"), (["a.png"], "row 1: expected an object")):
        with pytest.raises(UsageError, match=cause):
            load(table)


def test_a_dataframe_with_a_repeated_column_is_refused():
    import pandas

    frame = pandas.DataFrame([["a", "t", "hard", "easy"]], columns=[*HEAD, HEAD[2]])
    with pytest.raises(UsageError, match="two 'negative_caption' columns"):
        load(frame)


def test_a_pil_image_is_seen_as_its_file_would_be_and_left_alone(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGBA", (4, 2), (0, 0, 0, 0)).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        shown = examples([{"image": image, **CAPTIONS}])[0].images[0].open()
        assert (shown.size, shown.getpixel((0, 0))) == ((2, 4), (255, 255, 255))
        assert (image.size, image.mode) == ((4, 2), "RGBA")


def test_a_dataset_in_memory_and_saved(tmp_path):
    import datasets

    rows = [{"image": {"bytes": encoded()}, **CAPTIONS, "id": n, "subset": n % 2} for n in range(3)]
    table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    table = table.cast_column("subset", datasets.ClassLabel(names=["even", "odd"]))
    splits = datasets.DatasetDict(train=table, test=table.select([2, 1]))
    splits.save_to_disk(tmp_path / "pets.v2")
    for source in (splits["test"], splits, tmp_path / "pets.v2", tmp_path / "pets.v2/test"):
        assert [(e.subset, e.id) for e in examples(source)] == [("even", "2"), ("odd", "1")]
    assert seen(tmp_path / "pets.v2", split="train") == [(RED, "t", "f")] * 3
    assert load(tmp_path / "pets.v2").name == "pets.v2"
    write(next(tmp_path.glob("*/test/*.arrow")), "x")
    with pytest.raises(UsageError, match="as a saved data set"):
        load(tmp_path / "pets.v2")


def test_an_image_folder_with_its_metadata(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / split / "x/a.png", encoded())
        write(
            tmp_path / split / "metadata.csv", f"file_name;text;negative_caption\nx/a.png;{split};f"
        )
    assert seen(tmp_path / "val") == seen(tmp_path, split="val") == [(RED, "val", "f")]
    with pytest.raises(UsageError, match="has the splits train, val"):
        load(tmp_path)
    with pytest.raises(UsageError, match="has no splits"):
        load(tmp_path / "val", split="val")
    write(tmp_path / "val/metadata.jsonl", "")
    with pytest.raises(UsageError, match=r"metadata\.csv and metadata\.jsonl"):
        load(tmp_path / "val")


def test_a_workbook(tmp_path, monkeypatch):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["About this", "text"])
    sheet = book.create_sheet("Pets")
    for row in (
        ["Pets"],
        [],
        ["ID", *HEAD],
        [0, "a", "a_x000D_\ncat", 2],
        [],
        ["007", "b", "t", "f"],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert [(e.id, *e.captions) for e in examples(path)] == [("0", "a cat", "2"), ("007", "t", "f")]
    book.copy_worksheet(sheet)["C6"] = "#REF!"
    book.save(path)
    with pytest.raises(UsageError, match="has the splits Pets, Pets Copy"):
        load(path)
    with pytest.raises(UsageError, match="row 6: caption: #REF!"):
        load(path, split="Pets Copy")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UsageError, match=r"pytest-vlmcomp\[excel\]"):
        load(path)


def test_a_table_is_told_from_a_benchmarks_name(tmp_path):
    for name in ("photos/metadata.jsonl", "saved/test/state.json", "aro/images/a.jpg", "a.xls"):
        write(tmp_path / name, "")
    tables = ["data/gone.CSV", "hf:me/pets", "photos", "saved", "./aro", "aro/", "a.xls"]
    names = ["aro", "aro/images", "aro/vg_relation", "pets/v1.0", "all"]
    assert [name for name in tables + names if is_table(name, tmp_path)] == tables
