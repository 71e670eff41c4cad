"""Every generative scorer, with models whose behaviour is known."""

import random
import re

import pytest

from pytest_vlmcomp.examples.example import Example, Rules
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.prompting.demonstration import Demonstration
from pytest_vlmcomp.prompting.shots import Shot
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.results.metrics import metrics_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, Mode, ModeRun, Section
from pytest_vlmcomp.scoring.choosing import GENERATIVE_SCORERS, generative_scorer

SHOT = Shot(Demonstration(Picture("demo", "demo"), "a true demo", "a false demo"), False)
SHAPES = [(1, 2), (1, 5), (2, 2)]


def examples(images, captions, count):
    """A caption is true of the picture that it names."""
    return [
        Example(
            "b",
            "s",
            str(row),
            tuple(Picture(f"<{row}.{k}>", f"<{row}.{k}>") for k in range(images)),
            tuple(f"<{row}.{k}>" for k in range(captions)),
        )
        for row in range(count)
    ]


class Model:
    """`belief(picture, caption)` is how far it thinks that the caption is true."""

    def __init__(self, belief):
        self.belief = belief

    def beliefs(self, prompt):
        captions = re.findall(r"<\d+\.\d>", prompt.text)
        return [self.belief(prompt.pictures[-1].name, caption) for caption in captions]

    def answer_log_probs(self, prompts, answers):
        rows = [self.beliefs(prompt) for prompt in prompts]
        return [row if len(row) == 2 else [row[0], -row[0]] for row in rows]

    def generate(self, prompts, max_new_tokens):
        rows = [self.beliefs(prompt) for prompt in prompts]
        return ["AB"[r[1] > r[0]] if len(r) == 2 else ("No", "Yes")[r[0] > 0] for r in rows]

    def mean_logits(self, prompts, answer):
        return [self.beliefs(prompt)[0] for prompt in prompts]

    def reply_log_probs(self, prompts, replies):
        return [self.belief(p.pictures[-1].name, r) for p, r in zip(prompts, replies, strict=True)]


class Agreeable(Model):
    """Always says A, or Yes."""

    def __init__(self):
        super().__init__(lambda picture, caption: 1.0)

    def beliefs(self, prompt):
        return [1.0, -1.0][: len(super().beliefs(prompt))]


def measure(model, name, shape, *, paper=False, shots=(), count=30):
    scorer = generative_scorer(name, Templates(shots, paper), several_images=shape[0] > 1, seed=0)
    rows = examples(*shape, count)
    outcomes = tuple(
        Outcome(row, score.matrix, details=score.details)
        for row, score in zip(rows, scorer.score(model, rows), strict=True)
    )
    section = Section(
        "b", "s", Rules(), Method(name, "standard", "", None, scorer.guessing), outcomes
    )
    return metrics_of(ModeRun("m", Mode(), (section,), {"b": ("s",)}, "m"))


@pytest.mark.parametrize("paper", [False, True], ids=["standard", "paper"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", GENERATIVE_SCORERS)
class TestEveryScorer:
    @pytest.mark.parametrize("shots", [(), (SHOT,)], ids=["0-shot", "1-shot"])
    def test_knowing_gets_everything_and_its_opposite_nothing(self, name, shape, paper, shots):
        for sign, accuracy in ((1, 100), (-1, 0)):
            model = Model(lambda picture, caption, s=sign: s if picture == caption else -s)
            metrics = measure(model, name, shape, paper=paper, shots=shots)
            assert {metric.accuracy for metric in metrics} == {accuracy}

    def test_agreeing_with_everything_gets_no_more_than_chance(self, name, shape, paper):
        for metric in measure(Agreeable(), name, shape, paper=paper, count=400):
            # With one seeded order, "A" is right whenever the coin says so.
            assert metric.accuracy == 0 or (paper and metric.interval[0] <= metric.chance)

    def test_guessing_gets_the_stated_chance(self, name, shape, paper):
        draw = random.Random(1)
        model = Model(lambda picture, caption: draw.uniform(-1, 1))
        for metric in measure(model, name, shape, paper=paper, count=1000):
            error = (metric.chance * (100 - metric.chance) / metric.n) ** 0.5
            assert metric.accuracy == pytest.approx(metric.chance, abs=3.5 * error)


def test_choice_is_the_mean_log_odds_and_reports_each_order():
    class LikesA:
        def answer_log_probs(self, prompts, answers):
            return [[-0.25, -3.25], [-1.0, -2.0]]

    scorer = generative_scorer(None, Templates(), several_images=False, seed=0)
    (score,) = scorer.score(LikesA(), examples(1, 2, 1))
    assert score.matrix == ((0.0, -1.0),)
    assert score.details == {"true_first": True, "true_second": False}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", ["choice", "yes", "generate"])
def test_one_unreadable_answer_is_wrong_and_counted(name, shape):
    class Mumbles(Model):
        def answer_log_probs(self, prompts, answers):
            return [*super().answer_log_probs(prompts, answers)[:-1], None]

        def generate(self, prompts, max_new_tokens):
            replies = super().generate(prompts, max_new_tokens)
            return [replies[0], "Both", *replies[2:]]

    model = Mumbles(lambda picture, caption: 1 if picture == caption else -1)
    for metric in measure(model, name, shape, count=1):
        assert (metric.accuracy, metric.unreadable) == (0, 1)


@pytest.mark.parametrize(
    ("paper", "several", "name"),
    [
        (False, False, "choice"),
        (False, True, "yes"),
        (True, False, "generate"),
        (True, True, "mean-yes-logit"),
    ],
)
def test_defaults(paper, several, name):
    assert (
        generative_scorer(None, Templates(paper=paper), several_images=several, seed=0).name == name
    )
