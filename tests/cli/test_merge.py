"""`vlmcomp merge`."""

from dataclasses import replace
from pathlib import Path

import pytest

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.gate.verdict import read_judgements
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.results.store import read_run, write_run
from tests.support.runs import make_run, make_section, shard_of

RECORD = Path("baselines/tiny/0-shot.record.json")


def pets(pattern="1" * 20, **fields):
    return make_run(make_section(pattern, "pets/all"), **fields)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def merge(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def merge(run, *options, second=None):
        write_run(shard_of(run, 1, 2), Path("one"))
        write_run(shard_of(second or run, 2, 2), Path("two"))
        code = main(["merge", "two", "one", "--out=whole", *options])
        return code, " ".join("".join(capsys.readouterr()).split())

    return merge


def test_the_whole_is_saved_recorded_and_gated(merge):
    assert merge(pets(), "--vlm-update-baseline")[0] == 0
    assert read_run(Path("whole")).runs == pets().runs
    assert merge(pets(), "--vlm-strict")[0] == 0
    # Three broken rows in each shard: only together are they significant.
    code, output = merge(pets("0" * 6 + "1" * 14))
    assert (code, "6 broken, 0 fixed" in output) == (1, True)
    assert read_judgements(Path("whole"))[0].failed
    assert "pets/all" in Path("whole/summary.md").read_text()


def test_without_a_baseline_only_strict_fails(merge):
    assert [merge(pets(), *options)[0] for options in ([], ["--vlm-strict"])] == [0, 1]


def test_the_baseline_options(merge):
    write("kept/main/0-shot.yaml", "thresholds: {pets/all: 60}")
    options = "--vlm-baseline=main", "--vlm-baseline-dir=kept"
    assert [merge(pets(pattern), *options)[0] for pattern in ("11", "10")] == [0, 1]


def test_the_shards_baseline_options_hold_unless_others_are_given(merge):
    write("kept/main/0-shot.yaml", "thresholds: {pets/all: 60}")
    write("kept/lax/0-shot.yaml", "thresholds: {pets/all: 10}")
    run = pets("10", gating=Gating("kept", "main"))
    assert [merge(run, *options)[0] for options in ([], ["--vlm-baseline=lax"])] == [1, 0]
    assert merge(pets(), second=pets(gating=Gating(strict=True)))[0] == 1


def test_the_whole_is_proved_as_the_shards_were_told(merge):
    merge(pets(), "--vlm-update-baseline")
    worse = "0" + "1" * 19
    assert merge(pets(worse))[0] == 1
    assert merge(pets(worse), "--vlm-no-gate")[0] == 0
    assert merge(pets(worse), "--vlm-update-baseline")[0] == 1
    told = pets(worse, gating=Gating(no_worse_than=0))
    assert [merge(told, *options)[0] for options in ([], ["--no-worse-than=50"])] == [1, 0]
    code, output = merge(pets(worse), second=told)
    assert (code, "differ in --vlm-no-worse-than: 0.0 and none" in output) == (4, True)


def test_shards_with_different_baselines_need_a_choice(merge):
    write("baselines/main/0-shot.yaml", "thresholds: {pets/all: 60}")
    second = pets(gating=Gating(baseline="main"))
    code, output = merge(pets(), second=second)
    assert (code, "differ in --vlm-baseline: main and none" in output) == (4, True)
    assert merge(pets(), "--vlm-baseline=main", second=second)[0] == 0


@pytest.mark.parametrize(
    "second", [pets(stopped="interrupted"), pets(failed_items=1), pets("1x" * 10)]
)
def test_one_unsound_shard_fails_the_whole_and_is_not_recorded(merge, second):
    assert merge(pets(), second=second)[0] == 1
    assert merge(pets(), "--vlm-update-baseline", second=second)[0] == 1
    assert not RECORD.exists()


def test_a_partial_shard_makes_the_whole_partial(merge):
    merge(pets(), "--vlm-update-baseline")
    code, output = merge(pets("1" * 19 + "."))
    assert (code, "FAILED: incomplete" in output) == (1, True)


def test_a_refusal_writes_nothing(merge):
    code, output = merge(pets(), second=pets(model_facts={"dtype": "bfloat16"}))
    assert (code, "differ in dtype" in output) == (4, True)
    assert main(["merge", "one", "--out=whole"]) == 4
    assert main(["merge", "one", "two", "one", "--out=whole"]) == 4
    write("baselines/tiny/0-shot.yaml", "thresholds: {pets/al: 60}")
    assert "Did you mean 'pets/all'" in merge(pets())[1]
    assert not Path("whole").exists()


def test_a_shard_is_never_overwritten(merge):
    assert merge(pets(), "--out=./one")[0] == 4
    assert read_run(Path("one")).shard == (1, 2)


def test_an_earlier_runs_report_is_removed(merge):
    write("whole/report.html", "All passed.")
    merge(replace(pets(), failed_items=1))
    assert not Path("whole/report.html").exists()


def test_pytests_shards_are_gated_as_pytest_would_gate_them(project):
    """The baseline is set in the ini file, and names a table that this run leaves out."""
    project.write("pytest.ini", "[pytest]\nvlm_baseline = main\nvlm_baseline_dir = kept\n")
    project.write("kept/main/0-shot.yaml", "thresholds: {sugarcrepe/swap_att: 50, pets/all: 50}")
    project.write(
        "evals/test_pets.py",
        "import pytest\n@pytest.mark.vlm_benchmark('pets.csv')\ndef test_pets(example): pass\n",
    )
    project.write("evals/pets.csv", "image,caption,negative_caption\ncat.png,a cat,a dog\n")
    project.setenv("FAKE_WRONG", "swap_att")
    only = "--vlm-benchmark=sugarcrepe"
    assert [project.run(only, f"--vlm-shard={n}/2", out=f"part{n}").ret for n in (1, 2)] == [0, 0]
    assert project.run(only).ret == 1

    assert main(["merge", "part1", "part2", "--out=whole"]) == 1
    assert project.scores("whole") == project.scores()
    assert read_judgements(project.path / "whole") == read_judgements(project.path / "out")
