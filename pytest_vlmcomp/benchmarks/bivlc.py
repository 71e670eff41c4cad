"""BiVLC (Miranda et al. 2024): SugarCrepe's rows, with a generated image for the negative."""

from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest, plain_reader
from pytest_vlmcomp.sources.parquet import HubCopy

REPO, REVISION = "imirandam/BiVLC", "618ad54047c6bc3807226ce15de6b5ca027c4255"


def _sources(asked: SubsetRequest) -> list[Source]:
    copy = HubCopy(REPO, REVISION, ("image", "negative_image"), asked.rows)
    read = plain_reader(copy.image_columns, ["caption", "negative_caption"], ["type", "subtype"])
    return asked.from_parquet(copy, read)


BENCHMARK = Declaration({"pairs": 2933}, _sources, f"{REPO}'s test*.parquet files")
