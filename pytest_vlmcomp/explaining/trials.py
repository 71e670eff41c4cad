"""Scoring a few photos again and again, each time with one thing changed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn
from tqdm import tqdm

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.explaining.layers import Layer, swapped
from pytest_vlmcomp.explaining.suspects import Suspect
from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.in_memory import wrap
from pytest_vlmcomp.models.protocols import ReusesFeatures
from pytest_vlmcomp.models.spec import code_digest
from pytest_vlmcomp.runs.fingerprints import content_digest
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task
from pytest_vlmcomp.scoring.cache import ScoreCache
from pytest_vlmcomp.scoring.scorer import Score, Setup

Scores = NDArray[np.float64]
"""Every score of the sample, less their mean: adding a constant changes no answer."""


@dataclass(eq=False)
class Model:
    name: str
    facts: Mapping[str, str]
    cacheable: bool = False
    """Whether the facts identify its weights."""
    network: Any = None
    """A torch model, or None if the model is `opaque`."""
    processor: Any = None
    opaque: object = None
    """A `py:` or served model."""
    device: Any = field(init=False)
    """Where the network runs. None if it is spread over several devices, and cannot be moved."""

    def __post_init__(self) -> None:
        devices = {w.device for w in self.network.parameters()} if self.network else set()
        self.device = devices.pop() if len(devices) == 1 else None

    def move(self, device: Any) -> None:
        if self.device:
            nn.Module.to(self.network, device)  # transformers' own refuses some quantised models.


class Trials:
    """Remembers features, so that a trial runs only the tower that it changes."""

    def __init__(self, task: Task, rows: Sequence[Example], settings: Settings, stack: ExitStack):
        self.task, self._rows, self._seed = task, rows, settings.seed
        self._folder = Path(stack.enter_context(TemporaryDirectory()))
        megabytes = settings.cache_megabytes
        self._features = stack.enter_context(closing(FeatureStore(self._folder, megabytes)))
        scores = ScoreCache(settings.cache_dir or self._folder, megabytes)
        self._scores = stack.enter_context(closing(scores))
        self._bar = stack.enter_context(tqdm(unit=" trials", leave=False, disable=None))
        self._edited = cache(self._edit)
        self._taking_turns: list[Model] = []

    def share_the_gpu(self, model: Model) -> None:
        """From now on the model waits on the CPU whenever it is not running."""
        self._taking_turns.append(model)
        self._wrapped(model, ())  # A compressed checkpoint unpacks its weights when it first runs.

    def clear_the_gpu(self, but: Model | None = None) -> None:
        for model in self._taking_turns:
            if model is not but:
                model.move("cpu")

    def replay(self, model: Model, suspects: Sequence[Suspect] = ()) -> Scores:
        """The model's scores with these faults."""
        code = code_digest("examples", "prompting", "models", "scoring", "explaining")
        sample = [astuple(self.task.method), list(map(content_digest, self._rows))]
        key = digest_of([dict(model.facts), code, sample, [each.fix for each in suspects]])
        cacheable = model.cacheable and all(each.cacheable for each in suspects)
        if cacheable and (found := self._scores.get([key])):
            return np.array(found[key].matrix[0])
        self._bar.set_description(" + ".join(each.name for each in suspects) or model.name)
        with swapped(swap for each in suspects for swap in each.swaps):
            scores = self._score(model, suspects, ())
        if cacheable:
            self._scores.put({key: Score((tuple(scores.tolist()),))})
        return scores

    def put_back(self, candidate: Model, layers: Sequence[Layer]) -> Scores:
        """The candidate's scores with the base's copies of these layers."""
        self._bar.set_description(f"{len(layers)} of the base's layers")
        with swapped(layer.put_back for layer in layers) as displaced:
            return self._score(candidate, (), [m for m in displaced if isinstance(m, nn.Module)])

    def _score(self, model: Model, suspects: Sequence[Suspect], idle: Sequence[Any]) -> Scores:
        self.clear_the_gpu(but=model)
        if model in self._taking_turns and model.device:
            nn.ModuleList(idle).cpu()
        model.move(model.device)
        edits = tuple(each.image for each in suspects if each.image)

        def changed(row: Example) -> Example:
            captions = row.captions
            for each in suspects:
                captions = tuple(map(each.caption, captions))
            images = tuple(self._edited(image, edits) for image in row.images)
            return replace(row, images=images, captions=captions)

        try:
            shots = tuple(
                replace(shot, demonstration=replace(demo, image=self._edited(demo.image, edits)))
                for shot in self.task.templates.shots
                for demo in [shot.demonstration]
            )
            setup = Setup(replace(self.task.templates, shots=shots, by_row={}), seed=self._seed)
            scorer = type(self.task.scorer)(setup)  # type: ignore[call-arg]
            found = scorer.score(self._wrapped(model, suspects), list(map(changed, self._rows)))
        except VlmcompError:
            raise
        except Exception as error:
            cause = redact(f"{type(error).__name__}: {error}")
            raise CannotScore(f"Cannot score {model.name}: {cause}") from error
        self._bar.update()
        # A layer that overflows gives NaN, and putting that layer back should still find it.
        scores = np.nan_to_num(
            np.concatenate([np.ravel(s.matrix) for s in found]), posinf=0, neginf=0
        )
        return np.asarray(scores - scores.mean())

    def _wrapped(self, model: Model, suspects: Sequence[Suspect]) -> Any:
        if model.network is None:
            return model.opaque
        # Wrappers hold on to layers and what they computed, so each trial needs its own.
        config = getattr(model.network, "config", None)
        probe_key = digest_of([repr(config), model.facts.get("dtype"), str(model.device)])
        wrapped: Any = wrap(model.network, model.processor, probe_key)
        for change in filter(None, (each.encoder for each in suspects)):
            wrapped.encoder = change(wrapped.encoder)
        if isinstance(wrapped, ReusesFeatures):
            wrapped.reuse_features(self._features)
        return wrapped

    def _edit(self, picture: Picture, edits: Sequence[Callable[[Any], Any]]) -> Picture:
        if not edits:
            return picture
        image = picture.open()
        for edit in edits:
            image = edit(image)
        path = self._folder / f"{digest_of([picture.location, picture.crop, repr(edits)])}.png"
        image.save(path, compress_level=1)
        return Picture(picture.name, str(path))


def squared(change: Scores) -> float:
    return float(change @ change)


class CannotScore(UsageError):
    """The model raised an error."""
