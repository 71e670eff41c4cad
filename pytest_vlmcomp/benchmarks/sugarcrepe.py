"""SugarCrepe (Hsieh et al. 2023): a COCO photo, its caption and one hard negative."""

from pytest_vlmcomp.sources.annotations import on_github
from pytest_vlmcomp.sources.archives import VAL2017
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest, plain_reader

SIZES = {
    "add_obj": 2062,
    "add_att": 692,
    "replace_att": 788,
    "replace_obj": 1652,
    "replace_rel": 1406,
    "swap_att": 666,
    "swap_obj": 245,
}
REPO, COMMIT = "RAIVNLab/sugar-crepe", "0047054b243992f0fad63d6f64f7544862daf846"
SHA256 = {
    "add_att": "012d88d729693d193760e6f3393b06a1cf874380a9db0062e937201199fe044d",
    "add_obj": "1b9d76b93139a937b8dc1ada92a4f05ecc821bb3c291d752428bafadd4bb0682",
    "replace_att": "9fe55fd4c0a9ad1f85d486d9f6d0215b41f867eb025026e7f7b5ce44352545ee",
    "replace_obj": "9d299600639947e9d15281a9ded1382b376cf4ea088a8d08a1314bfe76e81898",
    "replace_rel": "356bcc2fc4c6aed3f4d9fd50acc58489bb1fe70c28791f9368d4cbf9ea39cdc9",
    "swap_att": "7a7ce04e5c4c80412b48c6f0c1347fb1a2f5d54c0be6aa429b64d390e442f8d0",
    "swap_obj": "073cdb8e253d053614e80710834d9773b09dbc1dd0a412f6f9492262caa1dcad",
}


def _sources(asked: SubsetRequest) -> list[Source]:
    file = on_github(REPO, COMMIT, f"sugarcrepe/{asked.subset}.json", sha256=SHA256[asked.subset])
    read = plain_reader(["filename"], ["caption", "negative_caption"], ids="keys")
    return asked.from_files(file, [VAL2017], read)


_FILES = "SugarCrepe's <subset>.json files and COCO's val2017/"
BENCHMARK = Declaration(SIZES, _sources, _FILES, runs_by_default=True)
