"""What a run was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.scoring.cache import DEFAULT_MEGABYTES
from pytest_vlmcomp.scoring.choosing import scorers

DEFAULT_BATCH_SIZE = 64


@dataclass(frozen=True)
class Settings:
    shots: tuple[int, ...] = (0,)
    demos: tuple[str, ...] = ()
    """Empty for each benchmark's own."""
    selection: tuple[str, ...] = ()
    """`benchmark` or `benchmark/subset`. Empty for all."""
    data_dir: Path | None = None
    limit: int | None = None
    scorer: str | None = None
    protocol: ProtocolName = "standard"
    device: str | None = None
    dtype: str | None = None
    batch_size: int = DEFAULT_BATCH_SIZE
    seed: int = 0
    cache_dir: Path | None = None
    """None turns the score cache off."""
    cache_megabytes: int = DEFAULT_MEGABYTES
    blind: bool = False
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.protocol not in ("standard", "paper"):
            raise unknown_name("protocol", self.protocol, ("standard", "paper"))
        if self.scorer not in (None, *scorers()):
            raise unknown_name("scorer", str(self.scorer), scorers())
        for name, value, least in (
            ("The number of shots", min(self.shots), 0),
            ("The limit", self.limit, 1),
            ("The batch size", self.batch_size, 1),
            ("The cache size", self.cache_megabytes, 1),
        ):
            if value is not None and value < least:
                raise UsageError(f"{name} must be at least {least}, not {value}.")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise UsageError("A shard is I/N with I from 1 to N, such as 2/4.")
        if self.data_dir is not None and not self.data_dir.is_dir():
            raise UsageError(f"The data folder {self.data_dir} does not exist.")

    def subsets_of(self, benchmark: str) -> tuple[str, ...] | None:
        """The selected subsets: empty for all of them, None if the benchmark is left out."""
        if not self.selection or benchmark in self.selection:
            return ()
        names = [name.partition("/") for name in self.selection]
        subsets = [subset for owner, _, subset in names if owner == benchmark]
        return () if "all" in subsets else tuple(dict.fromkeys(subsets)) or None
