"""`vlmcomp make`, with the real parser and stand-ins for the language models."""

import csv
import json
import re
import shutil
from itertools import product
from pathlib import Path
from statistics import mean

import pytest
from PIL import Image

from pytest_vlmcomp.authoring.negatives import language_models
from pytest_vlmcomp.authoring.negatives.candidates import KINDS
from pytest_vlmcomp.authoring.negatives.served import read_candidates
from pytest_vlmcomp.cli.main import main
from tests.support.scripted_server import completion, failure, quick_retries, scripted_server

PHOTOS = {
    f"{number}.png": [f"A {colour} dog lies on a {thing}.", f"Two cats sit near a {thing}."]
    for number, (colour, thing) in enumerate(product(["red", "black"], ["bed", "car", "boat"]))
}
OUT = Path("data/mine.csv")


def write_source(photos):
    rows = [{"image": name, "caption": captions} for name, captions in photos.items()]
    Path("photos/all.jsonl").write_text("\n".join(map(json.dumps, rows)))


def make(*options, source="photos/all.jsonl", out=OUT):
    return main(["make", source, f"--out={out}", *options])


def rows_of(path=OUT):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch, fakes):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in PHOTOS:
        Image.new("RGB", (8, 8), (int(name[0]), 0, 0)).save(f"photos/{name}")
    write_source(PHOTOS)


def test_the_table_and_what_is_printed(capsys):
    assert make() == 0
    rows, printed = rows_of(), capsys.readouterr()
    assert len({row["subset"] for row in rows}) > 1
    for row in rows:
        assert row["caption"] in PHOTOS[row["image"].removeprefix("../photos/")]
        assert row["negative_caption"] != row["caption"]
        assert row["machine_made"] == "vlmcomp make --seed 0"
    used = len({(row["image"], row["caption"]) for row in rows})
    assert len({row["id"] for row in rows}) == len(rows) > used
    assert f"Made {len(rows)} rows from {used} of 12 captions" in printed.out
    assert "--vlm-benchmark retrieval:photos" in printed.out
    assert "Few captions" not in printed.out
    assert "12/12" in printed.err


def test_a_caption_gets_each_kind_and_an_object_is_replaced_only_if_nothing_else_can_be():
    rich, plain = "Two men are standing near a red bus and a blue car.", "A giraffe."
    write_source({"0.png": [rich], "1.png": [plain]})
    make()
    kinds = [{row["subset"] for row in rows_of() if row["caption"] == c} for c in (rich, plain)]
    assert kinds == [set(KINDS) - {"swap_object", "replace_object"}, {"replace_object"}]


def test_the_blind_score_is_of_a_model_that_chose_no_row(fakes, monkeypatch, capsys):
    def log_probs(name, texts):
        """The outside model prefers the shorter caption, and the others are as usual."""
        is_outside = name == language_models.OUTSIDE
        return [-len(text) for text in texts] if is_outside else fakes._log_probs(texts)

    make(out="data/usual.csv")
    monkeypatch.setenv("VLMCOMP_HOME", "another")
    monkeypatch.setattr(language_models, "_load", lambda name: [name])
    monkeypatch.setattr(language_models, "_log_probs", log_probs)
    monkeypatch.setattr(language_models, "_inferences", lambda _, pairs: fakes._inferences(pairs))
    make()
    rows, usual = rows_of(), rows_of("data/usual.csv")
    right = [len(row["caption"]) < len(row["negative_caption"]) for row in rows]
    assert [row.pop("blind_guess") == "right" for row in rows] == right
    assert [row.pop("blind_guess") == "right" for row in usual] != right
    assert rows == usual
    assert re.search(rf"all +{len(rows)} +\S+ +{100 * mean(right):.1f}", capsys.readouterr().out)


def test_no_photo_is_in_both_tables_under_any_name_or_in_any_run(capsys):
    def photos_in(table):
        return {(OUT.parent / row["image"]).read_bytes() for row in rows_of(table)}

    train = "--train=data/train.csv"
    assert make(train, "--limit=8") == 0
    for name in PHOTOS:
        shutil.copy(f"photos/{name}", f"photos/copy-{name}")
    copies = {f"copy-{name}": ["A green car behind a yellow bus."] for name in PHOTOS}
    write_source(PHOTOS | copies)
    assert make(train) == 0
    tested, trained = photos_in(OUT), photos_in("data/train.csv")
    assert (len(tested | trained), tested & trained) == (len(PHOTOS), set())
    assert rows_of("data/train.csv")[0]["machine_made"].endswith("0.5 (for training)")

    before = OUT.read_bytes()
    assert make() == make(train, "--train-share=0.6") == 4
    assert make(f"--train={OUT}", out="data/train.csv") == 4
    assert OUT.read_bytes() == before
    assert "was made by `vlmcomp make --seed 0 --train-share 0.5`" in capsys.readouterr().err


def test_a_table_of_the_first_release_grows_in_its_own_columns():
    make("--limit=4")
    old = [line.rpartition(",")[0] for line in OUT.read_text().splitlines()]
    OUT.write_text("\n".join(old))
    assert make() == 0
    assert OUT.read_text().splitlines()[: len(old)] == old
    assert len(rows_of()) >= len(old)
    assert {(len(row), row["machine_made"]) for row in rows_of()} == {(6, "vlmcomp make --seed 0")}


def test_the_seed_decides_the_table_and_the_order_of_the_source_does_not():
    make()
    write_source({name: captions[::-1] for name, captions in reversed(PHOTOS.items())})
    make(out="data/same.csv")
    make("--seed=1", out="data/other.csv")
    assert OUT.read_bytes() == Path("data/same.csv").read_bytes()
    negatives = [[r["negative_caption"] for r in rows_of(p)] for p in (OUT, "data/other.csv")]
    assert negatives[0] != negatives[1]


def test_a_killed_run_resumes(fakes, monkeypatch):
    make(out="data/whole.csv")
    needed, fakes.calls, fakes.calls_allowed = fakes.calls, 0, 4
    monkeypatch.setenv("VLMCOMP_HOME", "another")
    assert (make(), OUT.exists()) == (2, False)
    fakes.calls_allowed = needed
    assert make() == 0
    assert OUT.read_bytes() == Path("data/whole.csv").read_bytes()


def test_deleted_and_edited_rows_stay_so_when_the_table_grows():
    make("--limit=6")
    header, deleted, *kept = OUT.read_text().splitlines()
    edited = "\r\n".join([header, *kept]).replace(" a ", " the ").encode()
    OUT.write_bytes(edited)
    assert make("--limit=6") == 0
    assert OUT.read_bytes() == edited
    assert make() == 0
    assert OUT.read_text().startswith(edited.decode().replace("\r", "") + "\n")
    assert len(rows_of()) > len(kept)
    for path in (OUT, Path("data/mine.review.html")):
        assert deleted.partition(",")[0] not in path.read_text()


def test_a_table_that_grows_in_steps_stays_balanced(fakes, capsys):
    things = ["bed", "car", "boat", "bench", "truck", "train", "couch", "table"]
    words = product(["red", "black", "green"], ["dog", "cat", "horse"], things)
    captions = ["A {} {} lies on a {}.".format(*each) for each in words]
    fakes.bias = dict.fromkeys(captions, 1.5)
    for name in range(len(captions)):
        Image.new("RGB", (8, 8), (name, 0, 0)).save(f"photos/{name}.png")
    write_source({f"{name}.png": [caption] for name, caption in enumerate(captions)})
    for limit in range(8, 73, 8):
        assert make(f"--limit={limit}") == 0
    for kind in ("replace_attribute", "replace_relation"):
        rows = [row for row in rows_of() if row["subset"] == kind]
        pairs = [fakes._log_probs([row["caption"], row["negative_caption"]]) for row in rows]
        assert len(pairs) > 10
        assert sum(1 if true > false else -1 for true, false in pairs) <= 3 + 0.06 * len(pairs)
    assert re.search(f"all +{len(rows_of())} ", capsys.readouterr().out)


def test_the_same_photos_under_other_names_add_nothing():
    make()
    before = OUT.read_bytes()
    write_source({f"../photos/{name}": captions for name, captions in PHOTOS.items()})
    assert (make(), OUT.read_bytes()) == (0, before)


def test_a_table_that_a_spreadsheet_saved_is_shown_but_not_added_to(capsys):
    make("--limit=6")
    OUT.write_text(saved := OUT.read_text().replace(",", ";"))
    assert (make("--limit=6"), make(), OUT.read_text()) == (0, 4, saved)
    assert "Rows cannot be added" in capsys.readouterr().err


def test_a_table_of_other_options_or_of_another_maker_is_left_alone(capsys):
    make()
    before = OUT.read_bytes()
    assert make("--seed=1") == 4
    assert "was made by `vlmcomp make --seed 0`" in capsys.readouterr().err
    Path("data/mine.made.json").unlink()
    assert (make(), OUT.read_bytes()) == (4, before)
    assert "left alone" in capsys.readouterr().err


def test_coco_and_karpathy_files_give_the_same_table(capsys):
    make()
    images = [{"id": n, "file_name": name} for n, name in enumerate(PHOTOS)]
    notes = [
        {"image_id": n, "caption": f"{c} \n"} for n, cs in enumerate(PHOTOS.values()) for c in cs
    ]
    split = [{"filename": n, "sentences": [{"raw": c} for c in cs]} for n, cs in PHOTOS.items()]
    files = {"coco": {"images": images, "annotations": notes}, "karpathy": {"images": split}}
    for name, content in files.items():
        Path(f"{name}.json").write_text(json.dumps(content), encoding="utf-8-sig")
        assert make(source=f"{name}.json", out=f"data/{name}.csv") == 4
        assert "--images DIR" in capsys.readouterr().err
        assert make("--images=photos", source=f"{name}.json", out=f"data/{name}.csv") == 0
        assert rows_of(f"data/{name}.csv") == rows_of()
    Path("boxes.json").write_text(json.dumps({"images": images, "annotations": [{"image_id": 0}]}))
    assert make(source="boxes.json") == 4
    assert "'caption' is missing" in capsys.readouterr().err


def test_photos_inside_the_source_are_copied_beside_the_table(monkeypatch):
    import pyarrow.parquet

    monkeypatch.setenv("VLMCOMP_HOME", "cache")
    image = {"bytes": Path("photos/0.png").read_bytes(), "path": None}
    rows = [{"image": image, "caption": PHOTOS["0.png"][0]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "inside.parquet")
    assert make(source="inside.parquet") == 0
    shutil.rmtree("cache")
    assert (OUT.parent / rows_of()[0]["image"]).read_bytes() == image["bytes"]


def test_unusable_photos_and_captions_are_counted_and_text_stays_text(capsys):
    Path("photos/1.png").write_text("broken")
    Path("photos/2.png").rename("photos/=<i>.png")
    markup = "Two dogs lie on a red bed <script>alert(1)</script>"
    awkward = ["=1+1 a red dog", "a red dog " * 30, "Hello"]
    write_source({"0.png": awkward, "1.png": PHOTOS["1.png"], "=<i>.png": [markup]})
    assert make(out="photos/mine.csv") == 0
    rows = rows_of("photos/mine.csv")
    assert {(row["image"], row["caption"]) for row in rows} == {("./=<i>.png", markup)}
    printed, sheet = capsys.readouterr().out, Path("photos/mine.review.html").read_text()
    for said in ("1 unreadable photo", "1 over 60 words", "as a formula", "1 no candidate"):
        assert said in printed
    assert "<script" not in sheet
    assert "<i>" not in sheet
    assert "&lt;script&gt;" in sheet
    assert 'src="data:image/' in sheet


@pytest.mark.parametrize(("usable", "code"), [([], 1), (["A red bus."], 0)])
def test_titles_that_give_few_rows_are_pointed_to_retrieval(usable, code, capsys):
    write_source({"0.png": ["Hello"], "1.png": ["Tiramisu", *usable]})
    assert (make(), OUT.exists()) == (code, not code)
    assert "pytest --vlm-benchmark retrieval:photos/all.jsonl --model" in capsys.readouterr().out


def test_retrieval_is_never_suggested_on_a_source_that_holds_training_photos(capsys):
    write_source({name: ["Hello", "Tiramisu", "A red bus."] for name in PHOTOS})
    assert make("--train=train.csv") == 0
    printed = capsys.readouterr().out
    assert "Few captions" in printed
    suggested = set(re.findall(r"retrieval:(\S+)", printed))
    assert suggested == {"PHOTOS_THAT_YOU_DO_NOT_TRAIN_ON", str(OUT)}


@pytest.mark.parametrize(
    ("options", "out", "said"),
    [
        (["--limit=0"], OUT, "--limit"),
        (["--limit=1", "--limit=2"], OUT, "--limit is given twice"),
        (["--writer=siglip"], OUT, "--writer"),
        (["--train-share=0.5"], OUT, "needs --train"),
        (["--train=t.csv", "--train-share=80"], OUT, "below 1"),
        (["--train=t.csv", "--limit=1"], OUT, "too few photos"),
        (["--train=data/../data/mine.csv"], OUT, "different files"),
        ([], "mine.txt", "--out"),
        ([], "shapes.csv", "built-in benchmark"),
    ],
)
def test_bad_options_are_named(options, out, said, capsys):
    assert make(*options, out=out) == 4
    assert said in capsys.readouterr().err


def test_a_writer_is_paid_once_for_each_caption_and_is_filtered(fakes, monkeypatch, capsys):
    quick_retries(monkeypatch)
    fakes.compatible.add("A red pup lies on a bed.")
    answered, down = [], {"Two cats sit near a boat."}

    def script(request):
        caption = request.body["messages"][-1]["content"]
        if caption in down:
            return failure(503)
        answered.append(caption)
        if "cats" in caption:
            return completion(None, refusal="No.")
        return completion(f"replace_object: {caption.replace('dog', 'pup')}")

    write_source({name: PHOTOS[name] for name in ("0.png", "1.png", "2.png")})
    with scripted_server(script) as server:
        options = "--writer=openai:writer", f"--base-url={server.url}"
        assert (make(*options), OUT.exists()) == (1, False)
        assert "again to resume" in capsys.readouterr().err
        down.clear()
        assert make(*options) == 0
    assert len(answered) == len(set(answered)) == 6
    rows = rows_of()
    assert [row["negative_caption"][2:] for row in rows] == [
        "red pup lies on a car.",
        "red pup lies on a boat.",
    ]
    assert rows[0]["machine_made"].endswith("--writer openai:writer")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('1. **Swap_Object:** "A box on an owl."', [("swap_object", "A box on an owl")]),
        ("Sure!\n- replace_object: A cat on a box\r\n", [("replace_object", "A cat on a box")]),
        ("<think>\nreplace_object: A cat on a box\n</think>", []),
        ("swap_object: A cat on a box", []),
        ("swap_object: An owl on a box", []),
        ("swap_count: Owls on a box", [("swap_count", "Owls on a box")]),
        ("replace_object: An owl on a box.", []),
        ("replace_object: There is no owl anywhere near here", []),
        ("replace_count:\nA cat on a box", []),
    ],
)
def test_a_writers_line_must_make_one_change_of_its_kind(reply, expected):
    assert read_candidates("An owl on a box", reply) == expected
