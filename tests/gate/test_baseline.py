"""`<mode>.yaml`, as people write it."""

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.gate.baseline import check_names, read_baseline
from pytest_vlmcomp.gate.folder import load_files
from pytest_vlmcomp.gate.scope import gated_names
from pytest_vlmcomp.results.run import Gating, Mode
from pytest_vlmcomp.scoring.choosing import scorers
from tests.support.project import ROOT
from tests.support.runs import make_section

KNOWN = {"pets": {"pets/cats", "pets/all"}, "aro": None}


@pytest.fixture
def read(gate):
    def read(text):
        gate.write(text)
        baseline = read_baseline(gate.yaml_path)
        check_names(baseline, gate.yaml_path, KNOWN)
        return baseline

    return read


@pytest.mark.parametrize(
    ("written", "percent"),
    [
        *((text, 70) for text in ("70", "70.0", "70%", "70 %", "'70'", "070", "7e1")),
        ("70,5", 70.5),
        ("0.7%", 0.7),
        ("0", 0),
        ("100", 100),
    ],
)
def test_ways_to_write_a_threshold(read, written, percent):
    assert read(f"thresholds:\n  pets/cats: {written}").thresholds == {"pets/cats": percent}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        *((text, "looks like a fraction.*Write 70, or 0.7%") for text in ("0.7", "0,7", "'.7'")),
        ("1.0", "looks like a fraction.*Write 100"),
        *((text, "from 0 to 100") for text in ("-1", "101", ".nan", ".inf")),
        *((text, "expected a number") for text in ("yes", "7,000", "1:10", "[70]", "high")),
        ("", "found nothing"),
    ],
)
def test_a_doubtful_threshold_is_refused_with_its_line(read, written, message):
    with pytest.raises(UsageError, match=f"0-shot.yaml, line 2: thresholds.pets/cats: .*{message}"):
        read(f"thresholds:\n  pets/cats: {written}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("threshold:\n  pets/cats: 70", "line 1: .*Did you mean 'thresholds'"),
        ("max-drop: 3", "Did you mean 'max_drop'"),
        ("thresholds:\npets/cats: 70", "line 2: Unknown key 'pets/cats'"),
        ("thresholds:\n  pets/cats: 70\n  pets/cats: 7", "line 3: .*repeated from line 2"),
        ("tolerance: 1\ntolerance: 9", "line 2: .*repeated"),
        ("thresholds: 70", "expected `key: value` lines"),
        ("thresholds: {pets/cat: 70}", "thresholds: .*Did you mean 'pets/cats'"),
        ("thresholds: {pets: 70}", "Did you mean 'pets/all'"),
        ("thresholds: {aor/vg_relation: 70}", "Did you mean 'aro/vg_relation'"),
        ("max_drop: {pet: 1}", "max_drop: .*Did you mean 'pets'"),
        ("tolerance: {pets/cast: 1}", "Did you mean 'pets/cats'"),
        ("rows: {pets/cats: 1.5}", "expected a number of rows"),
        ("max_drop:", "max_drop has no value"),
        ("max_drop:\n  # pets: 1", "max_drop has no value"),
        ("no_worse_than: {}", "no_worse_than has no value"),
        ("no_worse_than:\n  pets:", "found nothing"),
        ("no_worse_than: {pet: 1}", "no_worse_than: .*Did you mean 'pets'"),
        *((blank, "0-shot.yaml is empty") for blank in ("", " \n\n", "\r\n")),
        ("max_drop: off", "expected a number"),
        ("protocol: papers", "'standard' or 'paper'"),
        ("format: 2\nnew_key: 1", "has format 2.*Upgrade"),
        ("format: '2'", "format: Input should be 1"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


@pytest.mark.parametrize("text", ["# Nothing yet.", "thresholds:\n  # pets/cats: 70\n"])
def test_every_key_is_optional(read, text):
    baseline = read(text)
    assert baseline.thresholds == {}
    assert baseline.named_metrics == []


def test_one_value_is_for_totals_and_other_metrics_must_be_named(read):
    baseline = read("no_worse_than: {pets: 2, pets/cats: 0}\nmax_drop: 5%\nrows:\n  aro/x: 25,010")
    metrics = ("pets/cats", False), ("pets/all", True), ("aro/x", False)
    assert [baseline.no_worse_than_of(*metric) for metric in metrics] == [0, 2, None]
    assert [baseline.max_drop_of(*metric) for metric in metrics] == [None, 5, None]
    assert baseline.rows == {"aro/x": 25010}


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("tolerance: 3", {"": 3}),
        ("tolerance: {pets: 3, pets/cats: 4}", {"pets": 3, "pets/cats": 4}),
        ("tolerance: 3\nno_worse_than: 1", {"": 1}),
        ("tolerance: {pets: 3}\nno_worse_than: 1", {"": 1}),
        ("tolerance: 3\nno_worse_than: {pets: 1}", {"": 3, "pets": 1}),
    ],
)
def test_a_stored_tolerance_is_read_as_no_worse_than(read, gate, text, limits):
    assert read(text).no_worse_than == limits
    assert 3 not in read_baseline(gate.yaml_path, has_record=False).no_worse_than.values()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(gate, encoding):
    gate.write("")
    gate.yaml_path.write_bytes("thresholds:\r\n  pets/café: 70%\r\n".encode(encoding))
    assert read_baseline(gate.yaml_path).thresholds == {"pets/café": 70}


@pytest.mark.parametrize(
    "name",
    ["0-shot.yml", "0-shots.yaml", "0shot.yaml", "0_Shot.yaml", "0-shot.yaml.txt", "5-shot.yaml"],
)
def test_a_misnamed_file_beside_a_record_is_not_ignored(gate, name):
    gate.record(make_section("10"))
    gate.yaml_path.with_name(name).write_text("thresholds: {pets/cats: 90}")
    with pytest.raises(UsageError, match=f"{name} would be ignored.*0-shot.yaml"):
        gate.judge(make_section("10"))


@pytest.mark.parametrize("name", ["5-shot-real.yaml", "notes.yaml", "._0-shot.yaml", "README.md"])
def test_other_files_may_lie_beside_a_record(gate, name):
    gate.record(make_section("10"))
    gate.yaml_path.with_name(name).write_text("thresholds: {pets/cats: 90}")
    assert not gate.judge(make_section("10")).failed


def test_the_file_of_an_experiments_mode_may_lie_beside_a_record(gate):
    gate.record(make_section("1"))
    (gate.yaml_path.parent / "0-shot+prompt-short.yaml").write_text("tolerance: 1")
    assert not gate.judge(make_section("1")).failed


def test_a_dangling_link_is_not_taken_for_no_baseline(gate):
    gate.record(make_section("10"))
    gate.yaml_path.symlink_to("gone.yaml")
    with pytest.raises(UsageError, match="Cannot read"):
        gate.judge(make_section("10"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("tinny", "Did you mean 'tiny'"), ("baselines/tiny", "cannot name a baseline")],
)
def test_a_baseline_that_is_asked_for_must_exist(gate, name, message):
    gate.record(make_section("10"))
    with pytest.raises(UsageError, match=message):
        gate.judge(make_section("10"), baseline=name)


def test_a_baseline_that_is_asked_for_must_have_the_mode(gate):
    gate.record(make_section("10"))
    with pytest.raises(UsageError, match=r"neither 5-shot-real\.yaml nor"):
        gate.judge(make_section("10"), baseline="tiny", mode=Mode(5, "real"))


@pytest.mark.parametrize("scorer", scorers())
@pytest.mark.parametrize("line", ["scorer: {}", "scorer:\n  pets: {}"])
def test_a_scorer_needs_no_quotes(read, line, scorer):
    assert read(line.format(scorer)).scorer_of("pets/cats") == scorer


def test_the_quickstart_baseline_opens():
    files = load_files("quickstart", "5-shot-drawn", Gating(str(ROOT / "baselines")))
    assert gated_names(files.baseline, files.record) == ["shapes/objects"]
