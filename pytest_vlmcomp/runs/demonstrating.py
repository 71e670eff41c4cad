"""Which demonstrations each row of a benchmark gets in a mode."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Benchmark
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.contrastive.embedder import embedder_of
from pytest_vlmcomp.models.devices import release_memory
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.prompting.demonstration_sets import check_readable, load_demonstrations
from pytest_vlmcomp.prompting.prompt import Demonstration, Shot
from pytest_vlmcomp.prompting.shots import (
    DemonstrationSet,
    Recogniser,
    Seed,
    draw_shots,
    drawn_order,
    flipped,
    lettered,
)
from pytest_vlmcomp.results.run import Mode
from pytest_vlmcomp.runs.fingerprints import shots_digest
from pytest_vlmcomp.runs.lazy_model import lazy_model_for
from pytest_vlmcomp.runs.settings import Settings

Pictures = tuple[Picture, ...]
Vectors = Mapping[Picture, NDArray[np.float32]]

_SELECTOR_FACTS = (
    *("weights", "weights_file", "adapter", "processor"),
    *("quantize", "load_options", "processor_options"),
)
_PROBED = 32


@dataclass(frozen=True)
class Draw:
    shots: tuple[Shot, ...] = ()
    digest: str | None = None
    """Covers everything that decides the shots, and not which rows are run."""
    by_images: Mapping[Pictures, tuple[Shot, ...]] = field(default_factory=dict)
    """The rows whose shots differ from `shots`, by their images."""


class Demonstrator:
    """Reads each set, and embeds each picture, once for all modes."""

    def __init__(self, benchmark: Benchmark, settings: Settings) -> None:
        self._benchmark, self._settings = benchmark, settings
        rows = (row for subset in benchmark.subsets for row in subset.examples)
        self._row_images = list(dict.fromkeys(row.images for row in rows))
        self._load = cache(lambda ref: load_demonstrations(ref, settings.data_dir))
        self._images = Recogniser()
        self._vectors = cache(self._embed)

    def draw(self, ref: str | None, mode: Mode) -> Draw:
        if ref is None or not self._row_images:
            return Draw()
        demos, settings = self._load(ref), self._settings
        # The first of several draws is the one that a run without draws gets.
        seed: Seed = (settings.seed, mode.draw) if mode.draw and mode.draw > 1 else settings.seed
        in_order = settings.protocol == "paper" and mode.draw is None
        if not (demos.is_table or mode.nearest):
            shots = draw_shots(demos, mode.shots, seed, keep_order=in_order)
            self._refuse_leaks(shots)
            shots = _ablated(shots, mode)
            return Draw(shots, shots_digest(shots))

        def shots_of(chosen: Sequence[Demonstration]) -> tuple[Shot, ...]:
            if len(chosen) < mode.shots:
                raise UsageError(
                    f"{mode.shots} shots were asked for, but the {demos.name!r} set has only "
                    f"{len(chosen)} different image(s) besides a row's own. Lower --shots or give "
                    "a larger set with --vlm-demos."
                )
            return _ablated(lettered(chosen, seed), mode)

        pool = demos.demonstrations if in_order else drawn_order(demos, seed)
        usual = shots_of(self._images.first_unseen(pool, mode.shots))
        if mode.nearest:
            weights, vectors = self._vectors(mode.nearest, demos)
            chosen = self._nearest(pool, mode.shots, vectors)
        else:
            # Take spares, to replace a demonstration that shows a row's own image.
            spares = max(2, *map(len, self._row_images))
            weights, pool = "", self._images.first_unseen(pool, mode.shots + spares)
            for demonstration in pool:
                check_readable(demonstration.image, f"The {demos.name!r} demonstrations")
            chosen = {
                own: self._images.first_unseen(pool, mode.shots, own) for own in self._row_images
            }
        whole = shots_digest(lettered(pool, seed))
        others = {own: shots for own in chosen if (shots := shots_of(chosen[own])) != usual}
        return Draw(usual, digest_of([shots_digest(usual), whole, mode.nearest, weights]), others)

    def _nearest(
        self, pool: Sequence[Demonstration], count: int, vectors: Vectors
    ) -> dict[Pictures, list[Demonstration]]:
        """Each row's nearest demonstrations, with the nearest last and one for each image."""
        firsts = list({each.image: each for each in reversed(pool)}.values())[::-1]
        known = np.stack([vectors[each.image] for each in firsts])
        chosen = {}
        for own in self._row_images:
            # A row whose image cannot be read fails later, whatever it is shown.
            similarity = sum((known @ vectors[i] for i in own if i in vectors), known[:, 0] * 0)
            ranked = (firsts[place] for place in np.argsort(-similarity, kind="stable"))
            chosen[own] = self._images.first_unseen(ranked, count, own)[::-1]
        return chosen

    def _embed(self, name: str, demos: DemonstrationSet) -> tuple[str, Vectors]:
        """Return a machine-independent digest of the selecting model, and its embeddings."""
        settings = self._settings
        (spec,) = (each for each in settings.selectors if each and each.name == name)
        # A lower precision would reorder close neighbours from one machine to the next.
        lazy = lazy_model_for(spec, (), replace(settings, dtype="float32"))
        identity, model = lazy.identity, lazy.model
        shown = dict.fromkeys(each.image for each in demos.demonstrations)
        wanted = shown | dict.fromkeys(image for own in self._row_images for image in own)
        with ExitStack() as stack:
            if settings.cache_dir and identity.cacheable and hasattr(model, "reuse_features"):
                store = FeatureStore(settings.cache_dir, settings.cache_megabytes)
                model.reuse_features(stack.enter_context(closing(store)))
            embedder, vectors = embedder_of(model), None
            while vectors is None:
                try:
                    vectors = embedder.embed(wanted, ()).pictures
                except PictureError as error:
                    if error.picture in shown:
                        raise UsageError(f"The {demos.name!r} demonstrations: {error}.") from error
                    del wanted[error.picture]
        del lazy, model, embedder
        release_memory()
        known: list[object] = [identity.facts.get(fact) for fact in _SELECTOR_FACTS]
        if not identity.cacheable:  # With no digest of its weights, identify it by its rankings.
            probed = np.stack([vectors[image] for image in list(shown)[:_PROBED]])
            known.append(np.argsort(-probed @ probed.T, kind="stable")[:, :3].tolist())
        return digest_of(known), vectors

    def _refuse_leaks(self, shots: Sequence[Shot]) -> None:
        for image in dict.fromkeys(image for own in self._row_images for image in own):
            for shown in (shot.demonstration.image for shot in shots):
                if self._images.is_same(shown, image):
                    raise UsageError(
                        f"The demonstration image {shown.name} is also in {self._benchmark.name} "
                        f"(as {image.name}), which gives answers away. Use another demonstration."
                    )


def _ablated(shots: Iterable[Shot], mode: Mode) -> tuple[Shot, ...]:
    return tuple(map(flipped, shots) if mode.ablation == "flipped" else shots)
