"""Every generative scorer, with models whose behaviour is known."""

import random
import re
from types import SimpleNamespace

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example, Rules, Subset
from pytest_vlmcomp.examples.measure import Shape
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.prompting.prompt import Demonstration, Shot
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.results.metrics import metrics_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, Mode, ModeRun, Section
from pytest_vlmcomp.scoring.choosing import is_contrastive, measurable, scorer_for, scorers
from pytest_vlmcomp.scoring.scorer import Setup

SHOT = Shot(Demonstration(Picture("demo", "demo"), "a true demo", "a false demo"), False)
SHAPES = [(1, 2), (1, 5), (2, 2), (1, 3, 2), (1, 4, 2)]
GENERATIVE_SCORERS = [name for name in scorers() if not is_contrastive(name)]


def examples(shape, count):
    """A caption is true of the picture that it names."""
    images, captions, true = Shape(*shape)
    return [
        Example(
            "b",
            "s",
            str(row),
            tuple(Picture(f"<{row}.{k}>", f"<{row}.{k}>") for k in range(images)),
            tuple(f"<{row}.{max(0, k - true + 1)}> {k}" for k in range(captions)),
            true_captions=true,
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
        return [
            self.belief(p.pictures[-1].name, r.split()[0])
            for p, r in zip(prompts, replies, strict=True)
        ]


class Agreeable(Model):
    """Always says A, or Yes."""

    def __init__(self):
        super().__init__(lambda picture, caption: 1.0)

    def beliefs(self, prompt):
        return [1.0, -1.0][: len(super().beliefs(prompt))]


def measure(model, name, shape, *, paper=False, shots=(), count=30):
    scorer = scorer_for(name, False, Setup(Templates(shots, paper), several_images=shape[0] > 1))
    rows = examples(shape, count)
    measures = measurable(scorer, Subset("s", tuple(rows)))
    outcomes = tuple(
        Outcome(row, score.matrix, details=score.details)
        for row, score in zip(rows, scorer.score(model, rows), strict=True)
    )
    method = Method(name, "standard", "", None, scorer.guessing)
    section = Section("b", "s", Rules(), measures, method, outcomes)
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

    scorer = scorer_for(None, False, Setup(Templates()))
    (score,) = scorer.score(LikesA(), examples((1, 2), 1))
    assert score.matrix == ((0.0, -1.0),)
    assert score.details == {"true_first": True, "true_second": False, "answer_share": 0.66}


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
    assert scorer_for(None, False, Setup(Templates(paper=paper), several)).name == name


def test_choice_on_pairs_reports_the_text_score_alone():
    model = Model(lambda picture, caption: 1 if picture == caption else -1)
    assert [metric.name for metric in measure(model, "choice", (2, 2))] == ["b/text"]


def test_a_false_image_needs_a_scorer_that_compares_images():
    model = Model(lambda picture, caption: 1 if picture == caption else -1)
    with pytest.raises(UsageError, match="choice cannot compare two images"):
        measure(model, "choice", (2, 1))
    for name in ("yes", "generate", "likelihood"):
        assert [(m.name, m.accuracy) for m in measure(model, name, (2, 1))] == [
            ("b/s", 100),
            ("b/all", 100),
        ]


def test_the_margin_of_choice_is_that_of_the_worst_meeting():
    draw = random.Random(2)
    scorer = scorer_for("choice", False, Setup(Templates()))
    for example in examples((1, 5, 3), 50):
        odds = [draw.uniform(-1, 3) for _ in range(6)]
        answers = [pair for lead in odds for pair in ([lead - 4, -4], [-4, lead - 4])]
        model = SimpleNamespace(answer_log_probs=lambda *_, answers=answers: answers)
        (score,) = scorer.score(model, [example])
        assert Outcome(example, score.matrix).margin() == pytest.approx(min(odds))


@pytest.mark.parametrize("given", [[-1.0], [-1.0, -2.0, -3.0]])
@pytest.mark.parametrize("name", ["choice", "yes"])
def test_a_log_probability_too_many_or_too_few_is_refused(name, given):
    model = SimpleNamespace(answer_log_probs=lambda prompts, _: [given] * len(prompts))
    with pytest.raises(UsageError, match=f"gave {len(given)} log-probabilities for the 2 answers"):
        measure(model, name, (1, 2))
