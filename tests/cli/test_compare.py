"""`vlmcomp compare`."""

import pytest

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.gate.verdict import read_judgements
from pytest_vlmcomp.results.run import Mode, Run
from pytest_vlmcomp.results.store import read_run, write_run
from tests.support.runs import CHOICE, make_mode_run, make_run, make_section


def pets(broken=0, **fields):
    return make_section("0" * broken + "1" * (100 - broken), "pets/all", **fields)


BASE = make_run(pets())
FIVE_SHOTS = make_mode_run(pets(), mode=Mode(5, "real"))


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def compare(base, candidate, *options):
        write_run(base, tmp_path / "base")
        write_run(candidate, tmp_path / "candidate")
        code = main(["compare", "base", "candidate", *options])
        return code, " ".join("".join(capsys.readouterr()).split())

    return compare


@pytest.mark.parametrize(
    ("broken", "options", "code", "text"),
    [
        (0, [], 0, "passed"),
        (3, [], 1, "undecided"),
        (8, [], 1, "8 broken, 0 fixed"),
        (3, ["--max-drop=10%"], 0, "passed"),
        (3, ["--max-drop=2"], 1, "more than max_drop of 2"),
        (0, ["--no-worse-than=1"], 0, "identical"),
        (3, ["--no-worse-than=1"], 1, "images would decide"),
        (3, ["--no-worse-than=10%"], 0, "no worse"),
        (20, ["--no-worse-than=1"], 1, "Worse by more than 1 point"),
        (0, ["--no-worse-than=some"], 4, "--no-worse-than: expected a number"),
        (0, ["--base-model=tinny"], 4, "tiny"),
        (0, ["--candidate-model=tuned", "--save"], 4, "would lose its other models"),
        (0, ["--max-drop=nan"], 4, "--max-drop: expected a number"),
        (0, ["--max-drop=-1"], 4, "--max-drop: expected a number from 0 to 100"),
        (0, ["--out=base"], 4, "would overwrite the base"),
    ],
)
def test_exit_codes(compare, broken, options, code, text):
    found, output = compare(BASE, make_run(pets(broken), model="tuned"), *options)
    assert found == code
    assert text in output


@pytest.mark.parametrize(
    ("candidate", "text"),
    [
        (make_run(pets(method=CHOICE)), "The scorer is cosine in the record and choice"),
        (make_run(make_section("1" * 99, "pets/all")), "lacks 1 of the record's 100 rows"),
        (make_run(make_section("1" * 99 + "x", "pets/all")), "could not be scored"),
        (make_run(make_section("1", "toys/all")), "pets/all The baseline gates it"),
        (
            make_run(make_section("1", "toys/all"), selection=("toys",)),
            "gates nothing that this run",
        ),
        (make_run(make_section("." * 100, "pets/all")), "Only 0 of 100 rows"),
        (Run((FIVE_SHOTS,)), "no run to set beside tiny 5-shot-real"),
        (Run((FIVE_SHOTS,)), "with `vlmcomp table`"),
        (make_run(pets(), stopped="interrupted"), "stopped early: interrupted"),
        (make_run(pets(), failed_items=1), "Failed test items: 1"),
    ],
)
def test_an_unsound_or_unlike_candidate_fails(compare, candidate, text):
    code, output = compare(BASE, candidate)
    assert code == 1
    assert text in output


@pytest.mark.parametrize(
    ("base", "candidate", "text"),
    [
        (make_run(pets(), shard=(1, 2)), BASE, "The base is one shard"),
        (BASE, make_run(pets(), shard=(1, 2)), "The candidate is one shard"),
        (BASE, Run(()), "The candidate has no results"),
        (make_run(make_section("1x")), BASE, "The base cannot be a baseline"),
        (make_run(pets(), make_section("1.", "toys/all")), BASE, "has no score for 1 row"),
    ],
)
def test_runs_that_cannot_be_compared(compare, base, candidate, text):
    code, output = compare(base, candidate)
    assert code == 4
    assert text in output


def test_a_folder_without_a_run(tmp_path, capsys):
    assert main(["compare", str(tmp_path), str(tmp_path)]) == 4
    assert "not the folder of a finished run" in capsys.readouterr().err


def test_several_models_are_paired_by_name(compare, tmp_path):
    base = Run((make_mode_run(pets(), model="a"), make_mode_run(pets(20), model="b")))
    candidate = Run((make_mode_run(pets(20), model="b"), make_mode_run(pets(20), model="a")))
    assert compare(base, candidate, "--save")[0] == 1
    judgements = read_judgements(tmp_path / "candidate")
    assert [(each.model, each.failed) for each in judgements] == [("b", False), ("a", True)]


def test_one_model_is_picked_out_of_several(compare):
    both = Run((make_mode_run(pets(), model="a"), make_mode_run(pets(20), model="b")))
    assert compare(both, both, "--base-model=a", "--candidate-model=b")[0] == 1
    assert compare(both, both, "--base-model=b", "--candidate-model=a")[0] == 0
    code, output = compare(both, BASE)
    assert (code, "--base-model" in output) == (1, True)


def test_a_mode_that_only_the_base_has_is_listed(compare):
    output = compare(Run((*BASE.runs, FIVE_SHOTS)), BASE)[1]
    assert "Only in the base, so not compared: tiny 5-shot-real." in output


def test_files_are_written_only_on_request(compare, tmp_path):
    stale = tmp_path / "out" / "report.html"
    stale.parent.mkdir()
    stale.write_text("All passed.")
    candidate = make_run(pets(8))
    compare(BASE, candidate)
    compare(BASE, candidate, "--out=out")
    assert read_judgements(tmp_path / "candidate") == ()
    assert read_run(tmp_path / "out") == candidate
    assert read_judgements(tmp_path / "out")[0].failed
    assert not stale.exists()


def test_two_pytest_runs_get_the_gates_own_verdicts(project):
    project.run("--vlm-update-baseline", out="base")
    project.setenv("FAKE_WRONG", r"swap_att|add_obj 1\.")
    assert project.run(out="candidate").ret == 1
    assert main(["compare", "base", "candidate", "--out=compared"]) == 1
    (gated,), (compared,) = (read_judgements(project.path / n) for n in ("candidate", "compared"))
    assert compared.verdicts == gated.verdicts
    assert main(["compare", "candidate", "base"]) == 0
