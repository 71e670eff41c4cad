"""What must hold of every benchmark, checked with models that need no weights."""

import random

import pytest

from pytest_vlmcomp import evaluate
from pytest_vlmcomp.benchmarks.catalogue import load_benchmark, runs_by_default
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.scoring.choosing import is_contrastive, scorers
from tests.support.benchmark_files import png
from tests.support.fake_models import Indifferent


def photo(number):
    return png((number % 256, number // 256, 0), (2, 2))


class Guesser:
    def __init__(self):
        self.generator = random.Random(0)

    def encode_images(self, images):
        return [[self.generator.gauss(0, 1) for _ in range(64)] for _ in images]

    encode_texts = encode_images


class Constant:
    """Serves every generative scorer, and keeps what it was asked."""

    def __init__(self):
        self.prompts = []

    def _each(self, prompts, value):
        self.prompts += prompts
        return [value] * len(prompts)

    def answer_log_probs(self, prompts, answers):
        return self._each(prompts, [-0.7] * len(answers))

    def generate(self, prompts, max_new_tokens):
        return self._each(prompts, "Yes" if "A." not in prompts[0].text else "A")

    def reply_log_probs(self, prompts, replies):
        return self._each(prompts, -1.0)

    def mean_logits(self, prompts, answer):
        return self._each(prompts, 1.0)


def load(selection, data_dir=None, **options):
    name, *subsets = selection.split("/")
    return load_benchmark(name, DataRequest(data_dir, tuple(subsets), **options))


def accuracies(model, selection, data_dir, **options):
    metrics = evaluate(model, selection, data_dir=data_dir, **options).metrics
    return {name.partition("/")[2]: metric.accuracy for name, metric in metrics.items()}


def assert_ties_lose_and_guesses_score_chance(selection, data_dir, chances):
    assert not runs_by_default(selection.partition("/")[0])
    assert set(accuracies(Indifferent(), selection, data_dir).values()) == {0}
    metrics = evaluate(Guesser(), selection, data_dir=data_dir).metrics
    for name, percent in chances.items():
        metric, share = metrics[f"{selection.partition('/')[0]}/{name}"], percent / 100
        assert metric.chance == pytest.approx(percent)
        assert abs(metric.accuracy - percent) < 350 * (share * (1 - share) / metric.n) ** 0.5


def assert_every_scorer_works_with_demonstrations(selection, data_dir):
    for scorer in (name for name in scorers() if not is_contrastive(name)):
        model, options = Constant(), {"shots": 2, "demos": "drawn", "limit": 4}
        assert set(accuracies(model, selection, data_dir, scorer=scorer, **options).values()) == {0}
        assert {len(prompt.pictures) for prompt in model.prompts} == {3}
