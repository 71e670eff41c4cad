"""Building a run's request from what the user gave, for pytest, Python and the command line."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

from pytest_vlmcomp.benchmarks.catalogue import Reference, benchmark_name, parse_reference
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.presets import read_presets, resolve_specs
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.runs.settings import Recipe, Settings, scorers_for, why_left_out


@dataclass(frozen=True)
class ModelLookup:
    """Turns what `--model` takes into specs, with the project's presets."""

    presets_file: Path | None = None
    """The file that the user named. Without one, each `evals/models.yaml` is read."""
    base_url: str | None = None
    trust_remote_code: bool = False
    eval_folders: tuple[Path, ...] = (Path("evals"),)

    def specs(self, *texts: str) -> tuple[ModelSpec, ...]:
        """A pattern gives several specs."""
        return resolve_specs(
            texts, self._files(), base_url=self.base_url, trust_remote_code=self.trust_remote_code
        )

    def spec(self, text: str) -> ModelSpec:
        found, *others = self.specs(text)
        if others:
            raise UsageError(f"{text} is {len(others) + 1} models. Name one, such as {found.text}.")
        return found

    def presets(self) -> Mapping[str, ModelSpec]:
        return read_presets(self._files())

    def _files(self) -> list[Path]:
        if self.presets_file:
            return [self.presets_file]
        return [file for folder in self.eval_folders for file in folder.glob("models.yaml")]


@dataclass(frozen=True)
class Request:
    settings: Settings
    specs: tuple[ModelSpec, ...]
    baseline_names: dict[str, str]
    """Each model's default baseline, by the model's name in this run."""
    notes: tuple[str, ...]
    gating: Gating
    recipes: Mapping[str, Mapping[str, Recipe]] = field(default_factory=dict)
    """By model and benchmark. Empty if no model has a record."""
    gated: frozenset[str] = frozenset()
    """The benchmarks that the models' baselines mention."""


def build_settings(
    lookup: ModelLookup,
    *,
    folder: Path = Path(),
    benchmarks: Iterable[Reference] = (),
    **options: Any,
) -> Settings:
    """The only place where an option that was not given gets its default.

    `options` are fields of Settings, and None means "not given". `selectors` are texts, as
    `--vlm-select` takes them. Tables among the `benchmarks` are looked for in `folder`.
    """
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if "selectors" in given:
        given["selectors"] = tuple(_selector(text, lookup) for text in given["selectors"])
    if "ablations" in given:
        given["ablations"] = tuple(None if text == "none" else text for text in given["ablations"])
    if data_dir := given.get("data_dir") or os.environ.get("VLMCOMP_DATA"):
        given["data_dir"] = Path(data_dir).expanduser().resolve()
    tables, selection = {}, []
    for each in benchmarks:
        ref = parse_reference(each, folder)
        selection.append(benchmark_name(ref).strip("/"))
        if not isinstance(ref, str):
            tables[each if isinstance(each, str) else selection[-1]] = ref
    return Settings(selection=tuple(selection), tables=tables, **given)


def build_request(
    specs: Sequence[ModelSpec],
    settings: Settings,
    gating: Gating = Gating(),  # noqa: B008
    base: ModelSpec | None = None,
) -> Request:
    """Models that share a name, such as `llava` and `llava@./ckpt`, are renamed.

    `base` is the model that the others are judged by. It runs first.
    """
    distinct = [spec for place, spec in enumerate(specs) if spec not in specs[:place]]
    counts = Counter(spec.name for spec in distinct)
    by_name: dict[str, ModelSpec] = {}
    for spec in distinct:
        own = spec.name if counts[spec.name] == 1 else re.sub(r"[^\w.-]+", "-", spec.text)
        name = spec.short_name or own
        while name in by_name:
            name += "_"
        by_name[name] = spec
    renamed = [replace(spec, name=name) for name, spec in by_name.items()]
    notes = tuple(dict.fromkeys(_check_modes(renamed, settings)))
    if base is not None:
        name = base.name
        while name in by_name:
            name += "-base"
        by_name, gating = {name: base, **by_name}, replace(gating, against=name)
        renamed.insert(0, replace(base, name=name))
    baselines = {name: spec.name for name, spec in by_name.items()}
    return Request(settings, tuple(renamed), baselines, notes, gating)


def _selector(text: str, lookup: ModelLookup) -> ModelSpec | None:
    if text == "random":
        return None
    how, _, model = text.partition(":")
    if how != "nearest" or not model:
        raise UsageError(
            f"Demonstrations are selected by random or nearest:MODEL, such as nearest:siglip, "
            f"not by {text!r}."
        )
    spec = lookup.spec(model)
    if spec.kind != "contrastive":
        raise UsageError(f"{text} needs one contrastive model, such as nearest:siglip.")
    return spec


def _check_modes(specs: Sequence[ModelSpec], settings: Settings) -> Iterator[str]:
    """Yield a note on each option that does not apply, and refuse a run with nothing left."""
    reasons = list(starmap(why_left_out, product(specs, settings.shots, settings.ablations)))
    if all(reasons):
        raise UsageError(f"Nothing is left to run: {reasons[0]}. Add 0 to --shots.")
    yield from (f"Left out: {reason}." for reason in reasons if reason)
    named = " or ".join(settings.scorers)
    for spec in specs:
        if named and not scorers_for(spec, settings):
            if spec.kind == "generative":
                raise UsageError(f"{spec.name} is generative, so it cannot be scored by {named}.")
            yield f"Contrastive models are scored by cosine, not {named}."
        if any(settings.prompts) and spec.kind == "contrastive":
            yield "--vlm-prompt has no effect on contrastive models."
    for option, is_given in (
        ("demos", settings.demos),
        ("draws", settings.draws > 1),
        ("select", any(settings.selectors)),
        ("ablate", any(settings.ablations)),
    ):
        if is_given and not any(settings.shots):
            yield f"--vlm-{option} has no effect without --shots."
