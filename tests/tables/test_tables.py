import csv
import io
import json
import shutil
import unicodedata
from contextlib import suppress

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import BLIND_RIGHT, BLIND_WRONG, DataRequest
from pytest_vlmcomp.files import text_files
from pytest_vlmcomp.tables import columns as table_columns
from pytest_vlmcomp.tables.cells import tables_home, tidy
from pytest_vlmcomp.tables.loading import load_table, table_name
from pytest_vlmcomp.tables.reference import TableRef

HEAD = "image,caption,negative_caption"
PAIR_HEAD = "image_0,image_1,caption_0,caption_1"
CLEAN = f'id,{HEAD}\n007,img/é.jpg,"a cat, asleep",NA\n8,img/b.jpg,猫と犬,un café\n'
ROWS = [
    {"id": "007", "image": "img/é.jpg", "caption": "a cat, asleep", "negative_caption": "NA"},
    {"id": "8", "image": "img/b.jpg", "caption": "猫と犬", "negative_caption": "un café"},
]
EXPECTED = [(r["id"], (r["image"],), (r["caption"], r["negative_caption"])) for r in ROWS]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def load(folder):
    def load(content, name="pets.csv", **options):
        path = folder / name
        if isinstance(content, list):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_table(TableRef(str(path), **options), DataRequest(protocol="paper"))

    return load


def rows(benchmark):
    return [
        (example.id, tuple(image.name for image in example.images), example.captions)
        for subset in benchmark.subsets
        for example in subset.examples
    ]


def delimited(table, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(table)
    return text.getvalue()


TABLE = list(csv.reader(CLEAN.splitlines()))
AS_SAVED = {
    "clean.csv": CLEAN,
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + delimited(TABLE, delimiter=";"),
    "quoted.csv": delimited(TABLE, quoting=csv.QUOTE_ALL),
    "tabs.TSV": delimited(TABLE, delimiter="\t"),
    "header.csv": CLEAN.replace(f"id,{HEAD}", " ID , Image,CAPTION, Negative Caption"),
    "title.csv": 'Pets, "2024,,\nimage\n,,,\n' + CLEAN,
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,,\n"),
    "extra.csv": delimited([["", *row, "notes", ""] for row in TABLE]),
    "reordered.csv": delimited([row[::-1] for row in TABLE]),
    "trailing.csv": CLEAN.replace("NA", "NA,").replace("café", "café,"),
    "joined.csv": delimited([*TABLE[:2], ["\ufeffid", *TABLE[0][1:]], TABLE[2]]),
    "backslashes.csv": CLEAN.replace("img/", ".\\img\\"),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "spaces.csv": CLEAN.replace(',"a cat, asleep"', ', " a\u00a0cat,\n asleep"'),
    "float-ids.csv": CLEAN.replace("8,", "8.0,"),
    "lines.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n").replace('"8"', "8"),
    "list.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}),
    "keyed.json": json.dumps({r["id"]: {k: r[k] for k in HEAD.split(",")} for r in ROWS}),
    "table.parquet": ROWS,
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, name):
    assert rows(load(AS_SAVED[name], name)) == EXPECTED


def test_names_and_locations(load, folder):
    benchmark = load(CLEAN + f"9,{folder}/x/../c.jpg,a,b\n10,blank,a,b\n", "My pets [2].csv")
    assert (benchmark.name, benchmark.subset_names) == ("My-pets-2", ("all",))
    pictures = [example.images[0] for example in benchmark.subsets[0].examples]
    assert [picture.name for picture in pictures] == ["img/é.jpg", "img/b.jpg", "c.jpg", "blank"]
    assert all(picture.location == str(folder / picture.name) for picture in pictures)


def test_an_accent_finds_the_file_in_either_spelling(load, folder):
    Image.new("RGB", (3, 2)).save(folder / unicodedata.normalize("NFD", "ñ.png"))
    assert load(f"{HEAD}\nñ.png,a,b").subsets[0].examples[0].images[0].open().size == (3, 2)


def test_a_caption_may_have_commas_on_several_lines(load):
    [(_, _, captions)] = rows(load(f'{HEAD}\na.jpg,"a cat, asleep,\na dog, awake, here",f'))
    assert captions == ("a cat, asleep, a dog, awake, here", "f")


def test_several_false_captions(load):
    head = "image,caption,negative_caption_10,Negative Caption 2,negative_caption_1"
    benchmark = load(f"{head}\na.jpg,t,f10,f2,f1\nb.jpg,t,,f2")
    assert [row[2] for row in rows(benchmark)] == [("t", "f1", "f2", "f10"), ("t", "f2")]
    listed = '{"image": "a", "caption": "t", "negative_captions": ["f", "g"], "id": 1.10}'
    assert rows(load(listed, "a.jsonl")) == [("1.10", ("a",), ("t", "f", "g"))]


def test_a_column_map_wins_over_a_column_of_our_name(load):
    columns = (
        ("image", "File"),
        ("id", "file"),
        ("caption", "正"),
        ("negative_caption", "caption"),
    )
    benchmark = load("Title\nfile;正;caption;image\na.jpg;t;f;x", columns=columns)
    assert rows(benchmark) == [("a.jpg", ("a.jpg",), ("t", "f"))]
    with pytest.raises(UsageError, match="Did you mean 'image'"):
        load(CLEAN, columns=(("imgae", "file"),))
    with pytest.raises(UsageError, match="line 1: Unknown column 'captions'"):
        load(CLEAN, columns=(("caption", "captions"),))


def test_adding_a_row_changes_no_id(load):
    before = rows(load(f"{HEAD}\na.jpg,t,f\nb.jpg,t,f"))
    after = rows(load(f"{HEAD}\na.jpg,t,g\nb.jpg,t,f\na.jpg,t,f\na.jpg,t,f"))
    assert set(before) < set(after)
    assert len({row[0] for row in after}) == 4


def test_subsets(load):
    pairs = load(f"{PAIR_HEAD}\na,b,x,y")
    assert (pairs.subset_names, pairs.subsets[0].measures[0].name) == (("pairs",), "text")
    assert rows(pairs)[0][1:] == (("a", "b"), ("x", "y"))
    mixed = load(f"{HEAD},{PAIR_HEAD}\na,t,f\n,,,a,b,x,y")
    assert mixed.subset_names == ("pairs", "singles")
    named = load(f"id,subset,{HEAD},{PAIR_HEAD}\n1,रंग,a,t,f\n1,left / right,,,,a,b,x,y")
    assert {subset.name: subset.measures[0].name for subset in named.subsets} == {
        "left-right": "left-right_text",
        "रंग": "रंग",
    }


def test_a_blind_guess_becomes_a_tag(load):
    [subset] = load(f"{HEAD},Blind guess\na,t,f,right\nb,t,f, Wrong\nc,t,f,").subsets
    assert [row.tags for row in subset.examples] == [(BLIND_RIGHT,), (BLIND_WRONG,), ()]


def test_the_benchmarks_name():
    assert table_name(TableRef("/data/sugarcrepe.csv", name="mine")) == "mine"
    assert table_name(TableRef("hf:me/pets:small")) == "pets-small"


REFUSED = [
    ("a.csv", "", "has no rows"),
    ("a.csv", HEAD, "has no rows"),
    ("a.csv", "Pets\nimage;caption;foil\na;b;c", "line 2: there is no 'negative_caption' column"),
    ("a.csv", f"{HEAD},Caption\na,t,f,u", "two 'caption' columns"),
    ("a.csv", f"{HEAD},negtive_caption_2\na,t,f,g", "looks like 'negative_caption'"),
    ("a.csv", f"{PAIR_HEAD},image_2\na,b,x,y,c", "at most two images"),
    ("a.csv", f"{HEAD}\na,t,f\nb,a cat, asleep,f", "line 3: 4 cells, but the header has 3"),
    ("a.csv", f"{HEAD},notes\na,t,f,\nb,a cat, asleep,f,", "line 3: 5 cells"),
    ("a.csv", f"{HEAD},notes\nb,a cat, asleep,f,\na,t,f,", "line 2: 5 cells"),
    ("a.csv", f"{HEAD},notes\nb,a cat, asleep,f,", "line 2: 5 cells"),
    ("a.csv", f'{HEAD}\na,"t\nt",f\nb,"t,f\nc,t,f', "line 4: cannot split"),
    ("a.tsv", f'{HEAD}\na,"Dawn,f\nb,t,f\nc,a 27",f'.replace(",", "\t"), "line 2: .* runs on"),
    (
        "a.tsv",
        f'{HEAD},negative_caption_2\na,t,"Dawn,a 27"'.replace(",", "\t"),
        "line 2: .*runs on",
    ),
    ("a.csv", f'{HEAD}\na.jpg,"Dawn,f\nb.jpg,a 27",f', "line 2: .*a quote runs on"),
    ("a.csv", f'notes,{HEAD}\n"new,a.PNG,t,f\n27",b.PNG,t,f', "line 2: .*quote runs on"),
    ("a.csv", f"{HEAD}\n\na, ,f", "line 3: caption: it is empty"),
    ("a.csv", f"{HEAD}\na,t,[]", "line 2: negative_caption: it is empty"),
    ("a.tsv", f"{HEAD}\na,t,['f', 'g".replace(",", "\t", 4), "looks like a list"),
    ("a.csv", f'{HEAD}\na,t,"[a cup, a mug]"', "looks like a list"),
    ("a.csv", f"{HEAD}\na,t,['a dog's bone']", "looks like a list"),
    ("a.csv", f"{PAIR_HEAD}\na,b,['x' 'y'],z", "caption_0: expected text"),
    ("a.csv", f"{HEAD}\na,t,#N/A", "formula that failed"),
    ("a.parquet", [ROWS[0] | {"caption": b"caf\xe9"}], "row 1: caption: it is not UTF-8"),
    ("a.parquet", [ROWS[0] | {"caption": [b"\xff"]}], "row 1: caption: it is not UTF-8"),
    ("a.csv", f"{HEAD}\na,t", "line 2: negative_caption: it is empty"),
    ("a.csv", f"{HEAD}\n,t,f", "line 2: image: it is empty"),
    ("a.csv", f"{HEAD}\nhttps://example.invalid/a.jpg,t,f", "is a URL"),
    ("a.csv", f"{HEAD}\na,{'x' * 2001},f", "limit of 2,000 characters"),
    ("a.csv", f"id,{HEAD}\n1,a,t,f\n1,b,t,f", "line 3: the id '1' is also on line 2"),
    ("a.csv", f"subset,{HEAD}\nx,a,t,f\n,b,t,f", "line 3: other rows have a subset"),
    ("a.csv", f"subset,{HEAD}\nRed,a,t,f\nred,b,t,f", "too like 'Red' on line 2"),
    ("a.csv", f"subset,{HEAD}\nall,a,t,f\nx,b,t,f", "name of the benchmark's total"),
    ("a.csv", f"subset,{HEAD},{PAIR_HEAD}\nx,a,t,f\nx,,,,a,b,c,d", "mixes"),
    ("a.csv", f"subset,{HEAD},{PAIR_HEAD}\nx_text,a,t,f\nx,,,,a,b,c,d", "a metric of 'x'"),
    ("a.csv", f"subset,{HEAD},negative_image\nx,a,t,f,b\nx,a,t,,b", "line 3: the subset 'x' mixes"),
    ("a.csv", f"{HEAD},negative_image\na,t,f,./a", "negative_image: it is the true image"),
    ("a.csv", f"{HEAD},negative_caption_2,negative_image\na,t,f,g,b", "only the caption that"),
    ("a.csv", f"{HEAD},{PAIR_HEAD}\na,t,f,a,b,c,d", "fills both"),
    ("a.csv", f"{HEAD}\na,café,f".encode("cp1252"), "line 2: this is not UTF-8"),
    ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
    ("a.jsonl", JSON_LINES + "{oops", "line 3: not valid JSON"),
    ("a.jsonl", JSON_LINES + "[1]", "line 3: expected an object"),
    ("a.jsonl", '{"image": "a", "image": "b"}', "line 1: the key 'image' is repeated"),
    ("a.jsonl", JSON_LINES.replace('"NA"', "NaN"), "line 1: negative_caption: it is empty"),
    ("a.jsonl", JSON_LINES.replace('"NA"', "false"), "expected text"),
    ("a.jsonl", JSON_LINES.replace("NA", "\\ud83d"), "surrogate"),
    ("a.json", json.dumps([{**ROWS[0], "negative_caption": ["f"] * 51}]), "limit of 50 false"),
    ("a.jsonl", JSON_LINES.replace("NA", "NA\\u0000"), "control character"),
    ("a.csv", f"subset,{HEAD}\nred,a,t,f\n\uff52ed,b,t,f", "too like 'red'"),
    ("a.csv", f"{HEAD.strip()},negative_caption_2\na,t,f,NA", "NA looks like a gap"),
    ("a.csv", f"{HEAD}\na,t,\"{{'f', 'g'}}\"", "printed Python object"),
    ("a.json", JSON_LINES, r"name the file \.jsonl"),
    ("a.json", json.dumps({k: {"0": v} for k, v in ROWS[0].items()}), "records"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.parquet", "version https://git-lfs", "as Parquet"),
    ("a.xlsx", "x", "as an Excel workbook"),
    ("a.xls", "x", "must end in"),
    ("gone.csv", None, "There is no file"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_fault_is_named_with_its_file(load, name, content, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(content, name)
    assert name in str(caught.value)


@pytest.mark.parametrize("name", ["clean.csv", "lines.jsonl", "list.json", "table.parquet"])
def test_the_row_limit(load, monkeypatch, name):
    monkeypatch.setattr(table_columns, "MAX_ROWS", 1)
    with pytest.raises(UsageError, match="limit of 1 rows"):
        load(AS_SAVED[name], name)


def test_the_size_limit(load, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_BYTES", 10)
    with pytest.raises(UsageError, match="limit of 10 bytes"):
        load(CLEAN)


@pytest.mark.parametrize("embed", [bytes, lambda content: {"bytes": content, "path": "../x.png"}])
def test_embedded_images_are_unpacked_once(load, embed, monkeypatch):
    def table(*colours):
        for number, colour in enumerate(colours):
            Image.new("RGB", (2, 2), colour).save(png := io.BytesIO(), "PNG")
            yield {**ROWS[0], "id": float(number), "image": embed(png.getvalue())}

    def seen(benchmark):
        return {e.id: e.images[0].open().getpixel((0, 0)) for e in benchmark.subsets[0].examples}

    first = load(list(table("red", "blue")), "a.parquet")
    assert seen(first) == {"0": (255, 0, 0), "1": (0, 0, 255)}
    with monkeypatch.context() as patch:
        patch.delattr(pyarrow.parquet, "ParquetFile")
        assert load(None, "a.parquet") == first
    shutil.rmtree(tables_home() / "images")
    assert seen(load(None, "a.parquet")) == seen(first)
    assert seen(load(list(table("white")), "a.parquet")) == {"0": (255, 255, 255)}


CAPTIONS = st.text(st.sampled_from("ab é猫,;\t|\"'\n\r\\\u2028"), max_size=12).filter(str.strip)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(CAPTIONS, CAPTIONS), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_comes_back(load, captions, delimiter):
    text = delimited([HEAD.split(","), *(["a", *pair] for pair in captions)], delimiter=delimiter)
    assume(not any(c.count("\t") > 1 and {*c} & {*"\r\n"} for pair in captions for c in pair))
    assert [row[2] for row in rows(load(text))] == [tuple(map(tidy, pair)) for pair in captions]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(["clean.csv", "lines.jsonl", "keyed.json"]), st.data())
def test_a_damaged_file_is_read_or_refused(load, name, data):
    text = AS_SAVED[name]
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text(st.sampled_from('",:{}[]\n0\\'), max_size=3))
    with suppress(UsageError):
        found = rows(
            load(text[:start] + patch + text[start + data.draw(st.integers(0, 9)) :], name)
        )
        assert all(len(captions) > 1 and all(captions) for _, _, captions in found)


def load_as_typed(tmp_path, text, **options):
    (tmp_path / "pets.csv").write_text(text)
    return load_table(TableRef.of("pets.csv", folder=tmp_path, **options), DataRequest())


def measures(benchmark):
    return {subset.name: [m.name for m in subset.measures] for subset in benchmark.subsets}


def test_several_true_captions(load, tmp_path):
    text = f"{HEAD},caption2\na,t,f,u\nb,t,f,"
    mapped = load_as_typed(tmp_path, text, columns={"caption": ["caption", "caption2"]})
    examples = mapped.subsets[0].examples
    assert [(e.captions, e.true_captions) for e in examples] == [
        (("t", "u", "f"), 2),
        (("t", "f"), 1),
    ]
    listed = [{"image": "a", "caption": ["t", "u"], "negative_caption": ["f"]}]
    assert rows(load(listed, "pets.parquet")) == rows(mapped)[:1]
    moved = [{"image": "a", "caption": ["t"], "negative_caption": ["u", "f"]}]
    assert rows(load(moved, "pets.parquet"))[0][0] != examples[0].id
    with pytest.raises(UsageError, match=r"line 2: the row has no false caption .* 'F!'"):
        load_as_typed(
            tmp_path, text.replace("u", "F!"), columns={"caption": ("caption", "caption2")}
        )


def test_a_false_image(load):
    alone = load("image,caption,Negative Image\na,t,b")
    assert (rows(alone)[0][1:], measures(alone)) == ((("a", "b"), ("t",)), {"all": ["all"]})
    assert measures(load(f"{HEAD},negative_image\na,t,f,b\na,t,,b\na,t,f,")) == {
        "false_images": ["false_images"],
        "pairs": ["text", "image", "group"],
        "singles": ["singles"],
    }


def test_a_reference_takes_values_as_users_give_them(tmp_path):
    ref = TableRef.of("data\\a.csv", {"image": "x", "caption": ["z", "y"]}, folder=tmp_path)
    pairs = (("caption", "z"), ("caption", "y"), ("image", "x"))
    assert {ref} == {TableRef(str(tmp_path / "data/a.csv"), pairs)}
    assert TableRef.of("hf:me/pets", split="val") == TableRef("hf:me/pets", split="val")
    for columns in ("caption", ["caption"], {"caption": []}, {"caption": 3}):
        with pytest.raises(UsageError, match="`columns` maps"):
            TableRef.of("a.csv", columns)
    with pytest.raises(UsageError, match="several columns for 'image'"):
        load_as_typed(tmp_path, CLEAN, columns={"image": ["image", "id"]})
