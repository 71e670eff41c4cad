"""What a person reads at the end of a run, and how long it is."""

import json

import pytest

from tests.support.forking import run_pytest
from tests.support.project import CHOOSER, ENCODER, output


@pytest.fixture
def recorded(project):
    project.make_sugarcrepe(images=40)
    project.setenv("COLUMNS", "100")
    assert project.run("--vlm-update-baseline", "--vlm-baseline=base").ret == 0
    return project


def run(project, *args, **options):
    """As a person would: without the JUnit file's line."""
    result = project.run("--vlm-baseline=base", "--junitxml=", *args, **options)
    return result, result.outlines + result.errlines


def screen_lines(lines):
    return sum(1 + max(0, len(line) - 1) // 100 for line in lines)


def test_a_green_run_fits_20_lines(recorded, workers):
    recorded.setenv("FAKE_VERSION", "2")
    result, lines = run(recorded, *workers)
    assert result.ret == 0
    assert screen_lines(lines) <= 20
    assert lines[-3:-1] == [
        "PASSED. Verdicts: 8 passed.",
        "To see the examples: vlmcomp report out",
    ]
    result.stdout.re_match_lines(
        [r"sugarcrepe/all +100.0 +100.0\* +\+0.0 ", r"-v shows 7 more rows"]
    )
    result.assert_outcomes(passed=288)


def test_a_red_run_fits_40_lines_and_says_each_thing_once(recorded, workers):
    recorded.setenv("FAKE_WRONG", r"[jl] \d\.|t [12]\d?\.")
    result, lines = run(recorded, *workers)
    assert result.ret == 1
    assert screen_lines(lines) <= 40
    assert lines[-4:-1] == [
        "FAILED. Verdicts: 8 failed.",
        "To see the examples: vlmcomp report out",
        f"To find the cause: vlmcomp explain ORIGINAL {ENCODER} --vlm-benchmark sugarcrepe",
    ]
    result.stdout.re_match_lines(
        [
            r"metric +before +after +change +at worst +rows +verdict",
            r"sugarcrepe/add_obj +100.0 +75.0\* +-25.0 ",
            r"FAILED gate::.*::0-shot::sugarcrepe/all$",
        ]
    )
    assert output(result).count("::sugarcrepe/all") == 1
    result.assert_outcomes(passed=280, failed=8)


def test_a_gated_run_shows_totals_and_failures_and_details_need_v(recorded):
    recorded.setenv("FAKE_WRONG", r"swap_att 1\.")
    brief, _ = run(recorded)
    assert output(brief).count("FAILED gate::") == 1
    assert "sugarcrepe/add_obj" not in output(brief)
    assert "Warning" not in output(brief)
    assert "warnings summary" not in output(brief)
    assert "protocol standard" not in output(brief)
    # From a folder below the root, pytest would print a verdict's id as a relative path.
    recorded.write("pytest.ini", "[pytest]\n")
    recorded.write("evals/deep/empty", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("evals/deep")
        full = run_pytest(
            recorded.pytester, "..", f"--model={ENCODER}", "--vlm-baseline=base", "-v", "-rA"
        )
    assert "protocol standard" in output(full)
    assert "PASSED gate::" in output(full)
    assert "/gate::" not in output(full)


def test_many_missing_images_are_one_finding(recorded):
    for number in range(30):
        recorded.image(number).unlink()
    result, lines = run(recorded)
    assert result.ret == 1
    assert screen_lines(lines) <= 40
    assert "000000000000.jpg" in output(result)


def test_several_models_share_a_table_and_a_first_run_says_how_to_record(project):
    result = project.run(f"--model={CHOOSER}")
    assert [line.split()[:2] for line in result.outlines if line.startswith("metric")] == [
        ["metric", "model"]
    ]
    result.stdout.fnmatch_lines(
        [
            "To compare them: vlmcomp table out",
            "To record it: pytest *evals * --vlm-update-baseline",
        ]
    )


def test_no_library_warning_or_bar_reaches_a_log(project):
    project.write(
        "noisy.py",
        "import sys, warnings\n"
        "from tests.support.fake_models import Encoder\n"
        "def load() -> Encoder:\n"
        "    print('Loading weights: 100%', file=sys.stderr)\n"
        "    warnings.warn_explicit('from torch', UserWarning, 'f.py', 1, module='torch.nn')\n"
        "    warnings.warn('from the user')\n"
        "    return Encoder()\n",
    )
    project.setenv("FAKE_NAN", r"add_att 0\.")
    text = output(project.run(model="py:noisy:load"))
    assert "from the user" in text
    assert "from torch" not in text
    assert "Loading weights" not in text


@pytest.mark.parametrize("verbosity", [(), ("-v", "-rA")])
def test_users_text_stays_text(project, workers, verbosity):
    evil = "x\r::error::a\n::error::b ##[error]c \x1b[2J"
    rows = [
        {"id": "1", "subset": "##[error]s", "image": f"{evil}.png", "caption": "true"},
        {"id": "##[error]2", "image": str(project.image(0)), "caption": "true"},
        {"id": "3", "image": str(project.image(1)), "caption": "raise"},
    ]
    lines = [json.dumps({"subset": "a", "negative_caption": "no"} | row) for row in rows]
    project.write("evals/pets.jsonl", "\n".join(lines))
    project.write(
        "raising.py",
        "from tests.support.fake_models import Encoder\n"
        "class Model(Encoder):\n"
        "    def encode_texts(self, texts):\n"
        "        for text in texts:\n"
        f"            if 'raise' in text: raise RuntimeError({evil!r})\n"
        "        return super().encode_texts(texts)\n",
    )
    result = project.run(
        "--vlm-benchmark=evals/pets.jsonl", *workers, *verbosity, model="py:raising:Model"
    )
    assert result.ret == 1
    text = output(result)
    assert "error::a" in text
    assert "\x1b" not in text
    assert "##[" not in text
    assert not [line for line in text.splitlines() if line.lstrip().startswith("::")]
