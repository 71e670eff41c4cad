"""Scoring a few photos again and again, each time with one thing changed."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, replace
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
from pytest_vlmcomp.explaining.layers import swapped
from pytest_vlmcomp.explaining.suspects import Suspect
from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.devices import choose_runtime, release_memory
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.in_memory import wrap
from pytest_vlmcomp.models.loading import load_network
from pytest_vlmcomp.models.spec import ModelSpec, backend_of, code_digest
from pytest_vlmcomp.runs.fingerprints import content_digest
from pytest_vlmcomp.runs.lazy_model import lazy_model_for
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task
from pytest_vlmcomp.scoring.cache import ScoreCache
from pytest_vlmcomp.scoring.scorer import Score, Setup
from pytest_vlmcomp.wording import counted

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

    def __post_init__(self) -> None:
        devices = {w.device for w in self.network.parameters()} if self.network else set()
        # None if the network is spread over several devices, and so cannot be moved.
        self.device: Any = devices.pop() if len(devices) == 1 else None

    def move(self, device: Any) -> None:
        if self.device:
            nn.Module.to(self.network, device)  # transformers' own refuses some quantised models.


class Trials:
    """Scores one sample of rows. Features are kept, so a trial runs only the tower it changes."""

    def __init__(self, tasks: list[Task], photos: int, settings: Settings, stack: ExitStack):
        self._tasks, self._task, self._settings = tasks, tasks[0], settings
        self._rows = _sample(tasks, photos, settings.seed)
        images = tuple(dict.fromkeys(image for row in self._rows for image in row.images))
        self.sample = f"{counted(len(images), 'image')} of {self._task.benchmark}"
        self.kind = str(self._task.model.kind)
        if self.kind == "contrastive":  # Scoring each photo with each caption costs nothing more.
            captions = tuple(dict.fromkeys(text for row in self._rows for text in row.captions))
            self._rows = [replace(self._rows[0], images=images, captions=captions)]
        self._folder = Path(stack.enter_context(TemporaryDirectory()))
        megabytes = settings.cache_megabytes
        self._features = stack.enter_context(closing(FeatureStore(self._folder, megabytes)))
        scores = ScoreCache(settings.cache_dir or self._folder, megabytes)
        self._scores = stack.enter_context(closing(scores))
        self._bar = stack.enter_context(tqdm(unit=" trials", leave=False, disable=None))
        self._loaded: list[Model] = []

    def load(self, spec: ModelSpec, dtype: str | None) -> Model:
        """A model that is loaded here waits on the CPU while the other runs."""
        self._clear_the_gpu()
        release_memory()
        settings = replace(self._settings, dtype=dtype or self._settings.dtype)
        lazy = lazy_model_for(spec, self._tasks, settings)
        if backend_of(spec).weights is None:
            return Model(spec.text, lazy.identity.facts, opaque=lazy.model)
        runtime = choose_runtime(spec, settings.device, settings.dtype_of(spec))
        pair = load_network(spec, runtime, lazy.identity)
        model = Model(spec.text, lazy.identity.facts, lazy.identity.cacheable, *pair)
        self._loaded.append(model)
        self._wrapped(model, ())  # A compressed checkpoint unpacks its weights when it first runs.
        return model

    def replay(self, model: Model, suspects: Sequence[Suspect] = ()) -> Scores:
        """The model's scores with these changes."""
        code = code_digest("examples", "prompting", "models", "scoring", "explaining")
        sample = [astuple(self._task.method), list(map(content_digest, self._rows))]
        key = digest_of([dict(model.facts), code, sample, [each.fix for each in suspects]])
        cacheable = model.cacheable and all(each.cacheable for each in suspects)
        if cacheable and (found := self._scores.get([key])):
            return np.array(found[key].matrix[0])
        self._clear_the_gpu(but=model)
        with swapped(swap for each in suspects for swap in each.swaps) as displaced:
            if model in self._loaded and model.device:  # Make room for the layers swapped in.
                nn.ModuleList(each for each in displaced if isinstance(each, nn.Module)).cpu()
            model.move(model.device)
            scores = self._score(model, suspects)
        if cacheable:
            self._scores.put({key: Score((tuple(scores.tolist()),))})
        self._bar.update()
        return scores

    def _clear_the_gpu(self, but: Model | None = None) -> None:
        for model in self._loaded:
            if model is not but:
                model.move("cpu")

    def _score(self, model: Model, suspects: Sequence[Suspect]) -> Scores:
        def changed(row: Example) -> Example:
            captions = row.captions
            for each in suspects:
                captions = tuple(map(each.caption, captions))
            images = tuple(self._edited(image, suspects) for image in row.images)
            return replace(row, images=images, captions=captions)

        try:
            shots = []
            for shot in self._task.templates.shots:
                image = self._edited(shot.demonstration.image, suspects)
                shots.append(replace(shot, demonstration=replace(shot.demonstration, image=image)))
            templates = replace(self._task.templates, shots=tuple(shots), by_row={})
            setup = Setup(templates, seed=self._settings.seed)
            scorer = type(self._task.scorer)(setup)  # type: ignore[call-arg]
            found = scorer.score(self._wrapped(model, suspects), list(map(changed, self._rows)))
        except VlmcompError:
            raise
        except Exception as error:
            cause = redact(f"{type(error).__name__}: {error}")
            raise CannotScore(f"Cannot score {model.name}: {cause}") from error
        scores = np.concatenate([np.ravel(each.matrix) for each in found])
        # A layer that overflows gives NaN, and putting that layer back should still find it.
        scores = np.nan_to_num(scores, posinf=0, neginf=0)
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
        if hasattr(wrapped, "reuse_features"):
            wrapped.reuse_features(self._features)
        return wrapped

    def _edited(self, picture: Picture, suspects: Sequence[Suspect]) -> Picture:
        edits = {each.fix: each.image for each in suspects if each.image}
        path = self._folder / f"{digest_of([picture.location, picture.crop, *edits])}.png"
        if edits and not path.exists():
            image = picture.open()
            for edit in edits.values():
                image = edit(image)
            image.save(path, compress_level=1)
        return Picture(picture.name, str(path)) if edits else picture


def _sample(tasks: list[Task], photos: int, seed: int) -> list[Example]:
    """Up to three rows for each photo, each with at most two false captions."""
    rows: dict[str, list[Example]] = {}
    for row in (row for task in tasks for row in task.subset.examples):
        rows.setdefault(row.images[0].name, []).append(row)
    names = sorted(rows, key=lambda name: digest_of([seed, name]))
    width = len(tasks[0].subset.examples[0].images)
    return [
        replace(row, captions=row.captions[: row.true_captions + width + 1])
        for name in names[: math.ceil(photos / width)]
        for row in rows[name][:3]
    ]


def squared(change: Scores) -> float:
    return float(change @ change)


class CannotScore(UsageError):
    """The model raised an error."""
