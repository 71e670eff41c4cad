"""`<mode>.yaml`: the thresholds and limits that people write."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.files.yaml_files import read_yaml
from pytest_vlmcomp.results.names import TOTAL, is_among

FORMAT = 1
T = TypeVar("T")

# Three digits after a comma could be thousands, so a decimal comma takes at most two.
_NUMBER = re.compile(r"([-+]?(?:\d+(?:\.\d*|,\d{1,2})?|\.\d+))\s*(%|points?)?")
_MISNAMED = re.compile(r"[^.]*shot.*\.ya?ml(\.txt)?", re.IGNORECASE)
_MODE_FILE = re.compile(r"(0-shot(\+.+)?|[1-9]\d*-shot-.+)\.yaml")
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


def points_of(option: str, value: object) -> float | None:
    try:
        return None if value is None else parse_points(value)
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


def _by_name(value: object) -> object:
    """A single value that applies to everything is kept under the empty name."""
    return value if isinstance(value, dict) else {"": value}


Points = Annotated[float, BeforeValidator(parse_points)]
# YAML reads the scorer `yes` as true.
_Scorer = Annotated[str, BeforeValidator(lambda name: "yes" if name is True else name)]


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    thresholds: dict[str, Annotated[float, BeforeValidator(_parse_threshold)]] = {}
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

    @property
    def named_metrics(self) -> list[str]:
        """The metrics and benchmarks that a threshold or a limit names."""
        return list(filter(None, self.thresholds | self.max_drop | self.no_worse_than))

    @property
    def names(self) -> Iterator[tuple[str, str]]:
        """Each metric or benchmark that the file names, after the key that it stands under."""
        for key in ("thresholds", "rows", "max_drop", "no_worse_than", "scorer"):
            may_be_for_all = key not in ("thresholds", "rows")
            yield from ((key, name) for name in getattr(self, key) if name or not may_be_for_all)

    def no_worse_than_of(self, metric: str, is_total: bool) -> float | None:
        return _limit_of(self.no_worse_than, metric, is_total)

    def max_drop_of(self, metric: str, is_total: bool) -> float | None:
        return _limit_of(self.max_drop, metric, is_total)

    def with_limit_for_totals(self, limit: float | None) -> "Baseline":
        """The command line's limit replaces those for totals. Other metrics keep their own."""
        if limit is None:
            return self
        kept = {name: own for name, own in self.no_worse_than.items() if not _is_total(name)}
        return self.model_copy(update={"no_worse_than": {"": limit, **kept}})

    def scorer_of(self, metric: str) -> str | None:
        return _most_specific(self.scorer, metric)


class _BaselineFile(Baseline):
    tolerance: Annotated[dict[str, Points], BeforeValidator(_by_name)] = {}
    """Older files have it. It is read as `no_worse_than`."""


def read_baseline(path: Path, has_record: bool = True) -> Baseline | None:
    exists = path.exists() or path.is_symlink()
    # Beside a record, thresholds in a misnamed file would be ignored silently.
    for other in sorted(path.parent.glob("*")):
        is_misnamed = _MISNAMED.fullmatch(other.name) and not _MODE_FILE.fullmatch(other.name)
        if other == path.with_suffix(".yml") or (is_misnamed and not exists):
            raise UsageError(
                f"{other} would be ignored. Name it after its mode: this run reads {path.name}."
            )
    if not exists:
        return None
    file = read_yaml(path, _BaselineFile)
    if not path.read_bytes().strip():
        raise UsageError(f"{path} is empty. Restore it, or delete it if it is not needed.")
    limits = dict(file.no_worse_than)
    # A tolerance applies only where there is a record, and `no_worse_than` wins over it.
    for name, value in file.tolerance.items():
        if has_record and file.no_worse_than_of(name, _is_total(name)) is None:
            limits[name] = value
    return file.model_copy(update={"no_worse_than": limits})


def check_names(
    baseline: Baseline, path: Path, loaded: Mapping[str, Collection[str] | None]
) -> None:
    """Refuse an unknown metric. `loaded` has each benchmark's metrics, or None if it exists but
    was not loaded. Any metric is accepted for those, and for a built-in that is not listed."""
    known = dict.fromkeys(BUILT_IN) | dict(loaded)
    unloaded = {benchmark for benchmark, names in known.items() if names is None}
    metrics = {name for names in known.values() for name in names or ()}
    for key, name in baseline.names:
        benchmark, _, rest = name.partition("/")
        benchmarks = set() if key in ("thresholds", "rows") else set(known)
        if is_among(name, metrics) or name in benchmarks or (rest and benchmark in unloaded):
            continue
        choices = benchmarks | {metric for metric in metrics if "*" not in metric}
        if not rest or benchmark not in known:
            choices |= {f"{other}/{rest or TOTAL}" for other in unloaded}
        raise UsageError(f"{path}: {key}: {unknown_name('metric', name, choices)}")


def _limit_of(limits: Mapping[str, float], metric: str, is_total: bool) -> float | None:
    """One value, or a benchmark's, is for totals. Any other metric must be named.

    A subset that stands in for its total takes the stricter of the two limits.
    """
    of_total = _most_specific(limits, f"{metric.partition('/')[0]}/{TOTAL}") if is_total else None
    return min((v for v in (limits.get(metric), of_total) if v is not None), default=None)


def _is_total(name: str) -> bool:
    return name.partition("/")[2] in ("", TOTAL)


def _most_specific(values: Mapping[str, T], metric: str) -> T | None:
    names = (metric, metric.partition("/")[0], "")
    return next((values[name] for name in names if name in values), None)
