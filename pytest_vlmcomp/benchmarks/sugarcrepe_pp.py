"""SugarCrepe++ (Dumpala et al. 2024): two true captions must each beat one hard negative."""

from dataclasses import replace

from pytest_vlmcomp.sources.annotations import on_github
from pytest_vlmcomp.sources.archives import VAL2017
from pytest_vlmcomp.sources.declaration import Declaration, Layout, Route, SubsetRequest, advice

REPO, COMMIT = "Sri-Harsha/scpp", "c083bbf039a5ca215acaf25e7ee736d2ea6f3864"
# The Git object ids are second-hand, so only a user's file is checked against them.
FILES = {
    "replace_att": (788, "be89e623f6fd54d015f6a437ba9a34ffa39cc465"),
    "replace_obj": (1652, "3b62823c003659737a68c3d78cfe721c57b44f5f"),
    "replace_rel": (1406, "69d447e3fcb33817b866bd5688741f42bad7c26a"),
    "swap_att": (666, "61ea987bbac7d8c99e6a88f3c1028609fbea6c73"),
    "swap_obj": (245, "8e9c3f66a2c2d3369146dec5324b1926b2fc1d40"),
}


def _route(asked: SubsetRequest) -> Route:
    file = on_github(REPO, COMMIT, f"sugarcrepe_pp/{asked.subset}.json")
    captions = ["caption", "caption2", "negative_caption"]
    layout = Layout.of(["filename"], captions, ids="id", true_captions=2)
    by_hand = advice("sugarcrepe_pp", "<subset>.json") + " Photos go in DIR/sugarcrepe/val2017/."
    return asked.route(replace(file, checksum=FILES[asked.subset][1]), [VAL2017], layout, by_hand)


BENCHMARK = Declaration(
    {name: rows for name, (rows, _) in FILES.items()}, _route, keeps_repeated_captions=True
)
