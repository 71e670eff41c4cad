"""A fault costs its own rows and nothing else."""

import pytest

from pytest_vlmcomp.results.store import read_run
from tests.support.project import CHOOSER, ENCODER, output


def unscored(project):
    return {(row["subset"], row["id"]) for row in project.results() if row["scores"] is None}


def test_bad_images_and_scores_fail_their_own_items_and_the_gate(project, workers):
    project.image(1).unlink()
    project.image(2).write_bytes(project.image(2).read_bytes()[:30])
    project.setenv("FAKE_NAN", r"true add_att 5\.")
    project.setenv("FAKE_RAISE", r"swap_obj 7\.")
    result = project.run(*workers)

    assert result.ret == 1
    assert len(project.results()) == 84
    assert {row for row in unscored(project) if row[1] not in ("1", "2")} == {
        ("add_att", "5"),
        ("swap_obj", "7"),
    }
    assert len(unscored(project)) == 16
    assert "failure" in project.verdicts().values()
    for cause in ("000000000001.jpg", "000000000002.jpg", "NaN", "this caption is cursed"):
        assert cause in output(result)


def test_a_model_that_always_raises_stops_the_run(project, workers):
    project.make_sugarcrepe(images=100)
    project.setenv("FAKE_RAISE", ".")
    result = project.run(*workers, "--tb=no")
    assert result.ret == 1
    assert len(project.results()) < 350
    assert project.verdicts() == {"run": "failure"}


def test_a_crashed_workers_rows_are_scored_again(project):
    project.setenv("FAKE_KILL_ONCE", r"swap_att 4\.")
    project.run("-n", "2").assert_outcomes(passed=84, skipped=1)
    assert (project.path / "killed").exists()


@pytest.mark.parametrize("count", ["1", "2"])
def test_a_row_that_kills_its_worker_fails_alone(project, count):
    project.make_sugarcrepe(images=600)
    project.setenv("FAKE_KILL", r"swap_att 317\.")
    result = project.run("-n", count, "--vlm-benchmark=sugarcrepe/swap_att")
    assert result.ret == 1
    assert (len(project.results()), unscored(project)) == (600, {("swap_att", "317")})
    result.stdout.fnmatch_lines(["FAILED *swap_att-317]*"])


def test_killing_rows_do_not_use_up_the_restarts(project):
    project.setenv("FAKE_KILL", r"swap_att (1|3|5|10)\.")
    assert project.run("-n", "1").ret == 1
    assert (len(project.results()), len(unscored(project))) == (84, 4)


def test_a_run_that_is_out_of_restarts_fails(project):
    project.setenv("FAKE_KILL_ONCE", r"swap_att 11\.")
    result = project.run("-n", "1", "--max-worker-restart=0")
    assert (result.ret, project.verdicts()) == (1, {"run": "failure"})
    assert len(project.results()) == 63
    assert "21 items not run" in output(result)
    assert "21 items" in read_run(project.path / "out").stopped


def test_results_that_cannot_be_written_fail_the_run(project):
    (project.path / "out" / "results.jsonl").mkdir(parents=True)
    result = project.run("--vlm-limit=1")
    assert (result.ret, project.verdicts()) == (1, {"run": "failure"})
    assert "Could not write" in output(result)
    assert "Results are in" not in output(result)


def misbehaving(project, statement, condition="'true add_att 3.' in texts"):
    project.write(
        "mine.py",
        "import os, pytest, sys\nfrom tests.support.fake_models import Encoder\n"
        "class Mine(Encoder):\n"
        "    def encode_texts(self, texts):\n"
        f"        if {condition}: {statement}\n"
        "        return super().encode_texts(texts)\n",
    )
    return "py:mine:Mine"


def test_a_model_that_exits_fails_its_row(project):
    assert project.run(model=misbehaving(project, "sys.exit(0)")).ret == 1
    assert (len(project.results()), unscored(project)) == (84, {("add_att", "3")})


@pytest.mark.parametrize("call", ["pytest.skip('no')", "pytest.xfail('no')"])
def test_a_model_cannot_skip_rows(project, call):
    assert project.run(model=misbehaving(project, call)).ret == 1
    assert "tried to skip" in read_run(project.path / "out").stopped


def test_a_timeout_fails_the_test_that_waited_and_the_row_that_hangs(project):
    """pytest-timeout's alarm calls `pytest.fail` wherever the process happens to be."""
    result = project.run(model=misbehaving(project, "pytest.fail('Timeout >4s')"))
    assert (result.ret, len(project.results())) == (1, 82)
    result.stdout.fnmatch_lines(["FAILED *add_att-0]*Timeout*", "FAILED *add_att-3]*Timeout*"])


def test_a_rerun_asks_the_model_again(project, workers):
    """The conftest does what pytest-rerunfailures does."""
    project.write(
        "conftest.py",
        "from _pytest.runner import runtestprotocol\n"
        "def pytest_runtest_protocol(item, nextitem):\n"
        "    if any(report.failed for report in runtestprotocol(item, False, nextitem)):\n"
        "        open('recovered', 'w').close()\n",
    )
    condition = "'true add_att 3.' in texts and not os.path.exists('recovered')"
    result = project.run(*workers, model=misbehaving(project, "raise OSError", condition))
    assert (project.path / "recovered").exists()
    assert (result.ret, len(project.results()), unscored(project)) == (0, 84, set())


@pytest.mark.parametrize("folder", [".", "evals"])
def test_conftest_applies_to_a_table_without_an_eval_file(project, folder):
    project.write("t.csv", f"image,caption,negative_caption\n{project.image(0)},true,false")
    project.write(
        f"{folder}/conftest.py",
        "import pytest\n"
        "def pytest_runtest_setup(): print('hook')\n"
        "@pytest.fixture(autouse=True)\n"
        "def prepare(): print('fixture')\n",
    )
    result = project.run("--vlm-benchmark=t.csv", "-s")
    assert (result.ret, output(result).count("hook\nfixture\n")) == (0, 1)


def test_workers_that_die_while_collecting_leave_a_failed_summary(project):
    assert project.run().ret == 0
    project.write("evals/test_death.py", "import os\nos.kill(os.getpid(), 9)")
    assert project.run("-n", "1", "--max-worker-restart=0").ret == 1
    assert "Every worker died" in read_run(project.path / "out").stopped
    assert "Every worker died" in (project.path / "out" / "summary.md").read_text()


def test_a_run_that_scored_nothing_fails(project, workers):
    project.delenv("VLMCOMP_DATA")
    result = project.run(*workers)
    assert result.ret == 1
    assert "Nothing could be scored" in output(result)


def test_shots_that_could_not_run_fail_though_others_did(project):
    result = project.run("--shots=0,1", model=CHOOSER)
    assert (result.ret, len(project.results())) == (1, 84)
    assert "1-shot-real" in read_run(project.path / "out").stopped


def test_a_text_only_mode_with_no_benchmark_is_not_green(project):
    """The model has a 1-shot mode only because its demonstrations have no images."""
    project.write("evals/models.yaml", f"one: {{model: '{CHOOSER}', max_images: 1}}")
    project.write("evals/test_own.py", "def test_own(): pass")
    (project.path / "evals/test_sugarcrepe.py").unlink()
    project.add_eval("valse")
    result = project.run("--shots=1", "--vlm-ablate=text-only", model="one")
    assert (result.ret, "Nothing was scored" in output(result)) == (1, True)


def test_tests_that_were_all_skipped_are_not_green(project):
    source = project.path / "evals" / "test_sugarcrepe.py"
    source.write_text(source.read_text() + "pytestmark = pytest.mark.skip\n")
    assert project.run().ret == 1


def test_two_runs_cannot_share_an_output_folder(project):
    """The model starts the second run, so the first is surely under way."""
    project.write(
        "mine.py",
        "import os, subprocess, sys\nfrom tests.support.fake_models import Encoder\n"
        "def build() -> Encoder:\n"
        f"    args = 'evals --model={ENCODER} --vlm-out=out'.split()\n"
        "    run = subprocess.run([sys.executable, '-m', 'pytest', *args], capture_output=True)\n"
        "    open('second', 'wb').write(run.stderr)\n"
        "    return Encoder()\n",
    )
    assert project.run(model="py:mine:build").ret == 0
    assert "Another run is writing to out" in (project.path / "second").read_text()
    assert len(project.results()) == 84


def test_one_scorers_answers_do_not_vouch_for_anothers(project):
    first, second = project.image(0), project.image(1)
    project.write("pair.csv", f"image_0,image_1,caption_0,caption_1\n{first},{second},a,b")
    project.write(
        "mine.py",
        "class Mine:\n"
        "    def answer_log_probs(self, prompts, answers):\n"
        "        return [[-30, -31] if 'A' in answers else [-1] * len(answers) for _ in prompts]\n",
    )
    both = "--vlm-benchmark=pair.csv", "--vlm-benchmark=sugarcrepe"
    assert "the answers of `choice` hold" in output(project.run(*both, model="py:mine:Mine"))


def test_answers_that_hold_no_probability_fail_the_run_even_from_the_cache(project, workers):
    project.write(
        "mine.py",
        "from tests.support.fake_models import Chooser\n"
        "class Mine(Chooser):\n"
        "    def answer_log_probs(self, *args):\n"
        "        return [[p - 9 for p in row] for row in super().answer_log_probs(*args)]\n",
    )
    for _ in range(2):
        result = project.run(*workers, model="py:mine:Mine")
        assert result.ret == 1
        assert "does not start its reply with an answer" in output(result)
