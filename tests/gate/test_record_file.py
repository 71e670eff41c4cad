"""`<mode>.record.json` and verdicts.json."""

import difflib
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.gate.record import Margins, RecordedBenchmark, record_of
from pytest_vlmcomp.gate.record_file import pack_ids, read_record, unpack_ids, write_record
from pytest_vlmcomp.gate.verdict import read_judgements, write_judgements
from tests.support.runs import make_example, make_mode_run, make_section

# Written by the first release. Never write it again: a new format gets a folder of its own.
STORED = Path(__file__).parent / "stored" / "format-1"


def sections(cats="1111111110"):
    relations = [
        make_example(row, "aro", "vg_relation", group=group, counted=group != "near")
        for row, group in enumerate(["on", "on", "on", "behind", "near"])
    ]
    return (
        make_section(cats, ids=[0, 1, 2, 5, 6, "007", "a b", "1:3", "é", "%41"], limit=10, seed=2),
        make_section("11101", "aro/vg_relation", examples=relations, rules=Rules(macro=True)),
        make_section("1ti0", "winoground/all", paired=True),
    )


@pytest.fixture
def stored(gate):
    shutil.copytree(STORED, gate.folder)
    return gate


def test_a_baseline_of_format_1_still_gates(stored):
    verdicts = stored.verdicts(*sections())
    assert {name: (v.status, v.recorded, v.threshold) for name, v in verdicts.items()} == {
        "pets/cats": ("passed", 90, 70),
        "pets/all": ("passed", 90, None),
        "aro/vg_relation": ("passed", 50, None),
        "aro/all": ("passed", 75, None),
        "winoground/text": ("passed", 50, None),
        "winoground/image": ("passed", 50, None),
        "winoground/group": ("passed", 25, None),
    }
    worse = stored.verdicts(*sections("1111110001"))["pets/all"]
    assert worse.reason == "past max_drop"
    assert [name for _, name in worse.change.broken] == ["é", "1:3", "a b"]
    assert worse.change.fixed == (("cats", "%41"),)


def test_verdicts_of_format_1_are_still_read():
    (judgement,) = read_judgements(STORED)
    verdict = judgement.verdicts[0]
    assert (judgement.model, judgement.mode, judgement.failed) == ("tiny", "0-shot", True)
    assert (verdict.name, verdict.reason, verdict.threshold) == ("pets/cats", "past max_drop", 70)
    assert (verdict.change.old, verdict.change.new) == (90, 70)
    assert verdict.change.fixed == (("cats", "%41"),)


def test_verdicts_come_back_as_they_were(stored, tmp_path):
    judgements = (stored.judge(*sections("00000000x1")), stored.judge(*sections("1111110001")))
    assert read_judgements(tmp_path) == ()
    write_judgements(judgements, tmp_path)
    assert read_judgements(tmp_path) == judgements


def test_newer_verdicts_are_refused(tmp_path):
    (tmp_path / "verdicts.json").write_text('{"format": 3}')
    with pytest.raises(UsageError, match=r"verdicts\.json has format 3"):
        read_judgements(tmp_path)


def test_a_record_comes_back_as_it_was(tmp_path):
    record = record_of(make_mode_run(*sections(), model_facts={"dtype": "float32"}))
    write_record(record, tmp_path / "record.json")
    assert read_record(tmp_path / "record.json") == record


@pytest.mark.parametrize("seed", range(30))
def test_any_ids_come_back(seed):
    rng = random.Random(seed)
    odd = ["", " ", ":", "1:2", "-1", "00", "%20", "\n", "猫", "\ud83d", "٣", "9" * 5000]
    ids = [str(n) for n in range(60) if rng.random() < 0.8] + rng.sample(odd, rng.randint(0, 12))
    if seed % 2:
        rng.shuffle(ids)
    assert unpack_ids(" ".join(pack_ids(ids)).split(" "), len(ids)) == ids


def test_a_record_survives_formatters_and_windows(stored):
    record = read_record(stored.record_path)
    text = json.dumps(json.loads(stored.record_path.read_text()), indent=4, sort_keys=True)
    text = text.replace(": 90.0", ": 90").replace("\n", "\r\n")
    stored.record_path.write_bytes(text.encode("utf-8-sig"))
    assert read_record(stored.record_path) == record


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 4', r"0-shot\.record\.json has format 4.*Upgrade"),
        ('"format": 1,', "<<<<<<< HEAD", r"0-shot\.record\.json is damaged"),
        ('"pets/cats": 90.0', '"pets/cats": 99.0', "pets/cats does not match its checksum"),
        ('"pets/cats": 90.0', "", "pets/cats does not match its checksum"),
        ('"1110-"', '"1100-"', "vg_relation does not match its checksum"),
        ('"1ti0"', '"1ti"', "contents do not match its outcomes"),
        ('"1ti0"', '"1tix"', "does not match its checksum"),
        ('"0:3"', '"0:99999999999"', "more ids than outcomes"),
        ('"0:3"', '"0 0 1 2"', "does not match its checksum"),
    ],
)
def test_a_newer_or_damaged_record_is_refused_and_kept(stored, old, new, message, update):
    text = stored.record_path.read_text().replace(old, new, 1)
    stored.record_path.write_text(text)
    with pytest.raises(UsageError, match=message):
        stored.judge(*sections(), update=update)
    assert stored.record_path.read_text() == text


def test_edited_margins_are_refused(gate):
    gate.record(make_section("10"))
    gate.record_path.write_text(gate.record_path.read_text().replace("1000 -1000", "1 -1000"))
    with pytest.raises(UsageError, match="does not match its checksum"):
        gate.judge(make_section("10"))


def test_a_record_says_when_it_was_made_and_an_equal_run_leaves_it(gate):
    gate.record(make_section("10"), started="2026-03-01T09:00:00+00:00", commit="1a2b3c4d5e")
    gate.record(make_section("10"), started="2026-04-01T09:00:00+00:00")
    assert gate.judge(make_section("10")).record_made == "tiny, 2026-03-01, commit 1a2b3c4"


def test_a_record_changes_only_where_the_run_did(gate):
    def lines(section):
        gate.record(section)
        return gate.record_path.read_text().splitlines()

    section = make_section("1" * 1000)
    before = lines(section)
    assert lines(replace(section, outcomes=section.outcomes[::-1])) == before
    after = lines(make_section("1" * 500 + "0" + "1" * 499))
    added = [line for line in difflib.unified_diff(before, after, n=0) if line.startswith("+ ")]
    assert len(added) == 5  # Two accuracies, the checksum, and a line each of outcomes and margins.


def test_the_record_of_every_official_example_is_under_two_megabytes(tmp_path):
    rng = random.Random(0)
    small = record_of(make_mode_run(make_section("1")))["pets"].subsets["cats"]

    def subset(rows):
        return replace(
            small,
            model_facts={f"library-{number}": digest_of(number) for number in range(15)},
            # Some rows of Order are dropped, which breaks the runs of ids.
            ids=tuple(map(str, sorted(rng.sample(range(rows + rows // 50), rows)))),
            outcomes="".join(rng.choices("01", k=rows)),
            contents=small.contents * rows,
            margins=Margins(1.0, tuple(float(f"{rng.gauss(0, 99):.4g}") for _ in range(rows)), ()),
        )

    record = {
        name: RecordedBenchmark(tuple(sizes), {key: subset(rows) for key, rows in sizes.items()})
        for name, sizes in OFFICIAL_ROWS.items()
        if name in ("aro", "sugarcrepe", "winoground")
    }
    assert sum(len(s.ids) for each in record.values() for s in each.subsets.values()) == 90_606
    write_record(record, tmp_path / "record.json")
    assert (tmp_path / "record.json").stat().st_size < 2_000_000
