"""SugarCrepe++ (Dumpala et al. 2024): two true captions must each beat one hard negative."""

from pytest_vlmcomp.sources.annotations import on_github
from pytest_vlmcomp.sources.archives import VAL2017
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest, plain_reader

REPO, COMMIT = "Sri-Harsha/scpp", "c083bbf039a5ca215acaf25e7ee736d2ea6f3864"
# Each subset's rows, and its file's Git object id.
FILES = {
    "replace_att": (788, "be89e623f6fd54d015f6a437ba9a34ffa39cc465"),
    "replace_obj": (1652, "3b62823c003659737a68c3d78cfe721c57b44f5f"),
    "replace_rel": (1406, "69d447e3fcb33817b866bd5688741f42bad7c26a"),
    "swap_att": (666, "61ea987bbac7d8c99e6a88f3c1028609fbea6c73"),
    "swap_obj": (245, "8e9c3f66a2c2d3369146dec5324b1926b2fc1d40"),
}


def _sources(asked: SubsetRequest) -> list[Source]:
    name, git_id = f"sugarcrepe_pp/{asked.subset}.json", FILES[asked.subset][1]
    file = on_github(REPO, COMMIT, name, reported_checksum=git_id)
    captions = ["caption", "caption2", "negative_caption"]
    read = plain_reader(["filename"], captions, ids="id", true_captions=2)
    return asked.from_files(file, [VAL2017], read)


_SIZES = {name: rows for name, (rows, _) in FILES.items()}
_FILES = "COCO's val2017/ in DIR/sugarcrepe/, and each <subset>.json"
BENCHMARK = Declaration(_SIZES, _sources, _FILES, keeps_repeated_captions=True)
