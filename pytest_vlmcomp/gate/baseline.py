"""`<mode>.yaml`: the thresholds and limits that people write."""

import codecs
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.files.yaml_files import read_yaml
from pytest_vlmcomp.results.names import TOTAL, is_among

FORMAT = 1
DEFAULT_TOLERANCE = 0.5
KnownMetrics = Mapping[str, Collection[str] | None]
"""Each benchmark that exists, to its metrics' names, or to None if it was not loaded."""

T = TypeVar("T")

# Three digits after a comma could be thousands, so a decimal comma takes at most two.
_NUMBER = re.compile(r"([-+]?(?:\d+(?:\.\d*|,\d{1,2})?|\.\d+))\s*(%|points?)?")
_LOOKS_MEANT = re.compile(r"[^.]*shot.*\.ya?ml(\.txt)?", re.IGNORECASE)
_MODE_FILE = re.compile(r"(0-shot(\+.+)?|[1-9]\d*-shot-.+)\.yaml")
_BLANK = b" \t\r\n\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16
_COUNT = re.compile(r"\d+|\d{1,3}(?:[,_\s]\d{3})+")


def parse_points(value: object) -> float:
    """Read `5`, `5%` or `5,5`."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        value = float(match[1].replace(",", "."))
    if isinstance(value, bool) or not isinstance(value, int | float):
        found = "nothing" if value is None else f"{value!r:.60}"
        raise ValueError(f"expected a number such as 2.5 or 70, but found {found}")
    if not 0 <= value <= 100:
        raise ValueError(f"expected a number from 0 to 100, but found {value}")
    return float(value)


def points_of(option: str, value: object) -> float:
    try:
        return parse_points(value)
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from error


def _parse_threshold(value: object) -> float:
    percent = parse_points(value)
    if 0 < percent <= 1 and "%" not in str(value):
        raise ValueError(
            f"{percent:g} looks like a fraction, but thresholds are in percent. "
            f"Write {100 * percent:g}, or {percent:g}% if you mean that little"
        )
    return percent


def _parse_count(value: object) -> int:
    if not _COUNT.fullmatch(str(value).strip()):
        raise ValueError(f"expected a number of rows, but found {value!r:.60}")
    return int(re.sub(r"\D", "", str(value)))


def _parse_scorer(value: object) -> object:
    """YAML reads the scorer `yes` as true."""
    return "yes" if value is True else value


def _by_name(value: object) -> object:
    """One value for all is filed under the empty name."""
    return value if isinstance(value, dict) else {"": value}


Points = Annotated[float, BeforeValidator(parse_points)]
_Scorer = Annotated[str, BeforeValidator(_parse_scorer)]


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    thresholds: dict[str, Annotated[float, BeforeValidator(_parse_threshold)]] = {}
    tolerance: Annotated[dict[str, Points], BeforeValidator(_by_name)] = {}
    max_drop: Annotated[dict[str, Points], BeforeValidator(_by_name)] = {}
    no_worse_than: Annotated[dict[str, Points], BeforeValidator(_by_name)] = {}
    protocol: ProtocolName | None = None
    scorer: Annotated[dict[str, _Scorer], BeforeValidator(_by_name)] = {}
    rows: dict[str, Annotated[int, BeforeValidator(_parse_count)]] = {}
    source: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _readable(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        version = data.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise ValueError(
                f"it has format {version}, and this pytest-vlmcomp reads up to format {FORMAT}. "
                "Upgrade pytest-vlmcomp"
            )
        for key in ("max_drop", "no_worse_than"):
            if key in data and data[key] in (None, {}):
                raise ValueError(f"{key} has no value. Give it a number of points, or remove it")
        # A key is left bare when all its entries are commented out.
        bare = {key for key in cls.model_fields if data.get(key) is None}
        return {key: value for key, value in data.items() if key not in bare}

    def tolerance_of(self, metric: str) -> float:
        tolerance = _most_specific(self.tolerance, metric)
        return DEFAULT_TOLERANCE if tolerance is None else tolerance

    def max_drop_of(self, metric: str) -> float | None:
        return _most_specific(self.max_drop, metric)

    def no_worse_than_of(self, metric: str, is_total: bool) -> float | None:
        """One value, or a benchmark's, is for totals. Other metrics must be named."""
        if is_total:
            total = f"{metric.partition('/')[0]}/{TOTAL}"
            return self.no_worse_than.get(metric, _most_specific(self.no_worse_than, total))
        return self.no_worse_than.get(metric)

    def limits_drop_of(self, metric: str) -> bool:
        """The file sets a limit for it that takes a record to apply."""
        return _most_specific(self.tolerance | self.max_drop, metric) is not None

    def scorer_of(self, metric: str) -> str | None:
        return _most_specific(self.scorer, metric)


def read_baseline(path: Path) -> Baseline | None:
    if (near := path.with_suffix(".yml")).exists():
        raise UsageError(f"{near} would be ignored. Rename it to {path.name}.")
    if path.exists() or path.is_symlink():
        baseline = read_yaml(path, Baseline)
        if not path.read_bytes().strip(_BLANK):
            raise UsageError(f"{path} is empty. Restore it, or delete it if it is not needed.")
        return baseline
    # Beside a record, thresholds in a misnamed file would be lost without a word.
    for other in sorted(path.parent.glob("*")):
        if _LOOKS_MEANT.fullmatch(other.name) and not _MODE_FILE.fullmatch(other.name):
            raise UsageError(
                f"{other} would be ignored. Name it after its mode: this run reads {path.name}."
            )
    return None


def check_names(baseline: Baseline, path: Path, known: KnownMetrics) -> None:
    metrics = {name for names in known.values() for name in names or ()}
    for key, name in names_in(baseline):
        benchmark, slash, rest = name.partition("/")
        may_be_benchmark = key not in ("thresholds", "rows")
        if is_among(name, metrics) or (may_be_benchmark and name in known):
            continue
        if rest and benchmark in known and known[benchmark] is None:
            continue
        unloaded = {
            f"{other}/{rest or 'all'}"
            for other, names in known.items()
            if names is None and (not slash or benchmark not in known)
        }
        choices = (
            {m for m in metrics if "*" not in m}
            | unloaded
            | (set(known) if may_be_benchmark else set())
        )
        raise UsageError(f"{path}: {key}: {unknown_name('metric', name, choices)}")


def names_in(baseline: Baseline) -> Iterator[tuple[str, str]]:
    for key in ("thresholds", "rows"):
        yield from ((key, name) for name in getattr(baseline, key))
    for key in ("tolerance", "max_drop", "no_worse_than", "scorer"):
        yield from ((key, name) for name in getattr(baseline, key) if name)


def _most_specific(values: Mapping[str, T], metric: str) -> T | None:
    names = (metric, metric.partition("/")[0], "")
    return next((values[name] for name in names if name in values), None)
