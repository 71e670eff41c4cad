"""BiVLC (Miranda et al. 2024): SugarCrepe's rows, with a generated image for the negative."""

from pytest_vlmcomp.sources.declaration import Declaration, Layout, Route, SubsetRequest, advice
from pytest_vlmcomp.sources.parquet import HubCopy

REPO, REVISION = "imirandam/BiVLC", "618ad54047c6bc3807226ce15de6b5ca027c4255"


def _route(asked: SubsetRequest) -> Route:
    copy = HubCopy(REPO, REVISION, ("image", "negative_image"), asked.rows)
    layout = Layout.of(copy.image_columns, ["caption", "negative_caption"], ["type", "subtype"])
    return asked.parquet_route(copy, layout, advice("bivlc", f"{REPO}'s test*.parquet files"))


BENCHMARK = Declaration({"pairs": 2933}, _route)
