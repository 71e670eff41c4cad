"""What's Up (Kamath et al. 2023): captions that differ in one preposition."""

from collections import Counter
from dataclasses import replace

from pydantic import BaseModel, Field

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, Entries, ImageName, listed
from pytest_vlmcomp.sources.archives import VAL2017, ImageFolder
from pytest_vlmcomp.sources.declaration import (
    Declaration,
    Find,
    Layout,
    Route,
    SubsetRequest,
    advice,
)
from pytest_vlmcomp.sources.downloads import from_drive

ARCHIVES = {
    "controlled_images": "19KGYVQjrV3syb00GgcavB2nZTW5NXX0H",
    "controlled_clevr": "13jdBpg8t3NqW3jrL6FK8HO93vwsUjDxG",
    "vg_images": "1idW7Buoz7fQm4-670n-oERw9U-2JLJvE",
}
_A, _B, _VG = (
    ImageFolder((f"whatsup/{name}",), f"whatsup/{name}", from_drive(drive_id), kind="tar")
    for name, drive_id in ARCHIVES.items()
)
_COCO = replace(VAL2017, own=("whatsup/val2017", *VAL2017.own))
SUBSETS = {
    "a": (412, "controlled_images_dataset.json", "1ap8mmmpQjLIjPGuplkpBgc1hoEHCj4hm", _A),
    "b": (408, "controlled_clevr_dataset.json", "1unNNosLbdy9NDjgj4l8fsQP3WiAAGA6z", _B),
    "coco_one": (2247, "coco_qa_one_obj.json", "1RsMdpE9mmwnK4zzMPpC1-wTU_hNis-dq", _COCO),
    "coco_two": (440, "coco_qa_two_obj.json", "1TCEoM0mgFmz8T4cF7PQ3XJmO6JjtiQ-s", _COCO),
    "vg_one": (1160, "vg_qa_one_obj.json", "1ARMRzRdohs9QTr1gpIfzyUzvW20wYp_p", _VG),
    "vg_two": (291, "vg_qa_two_obj.json", "1sjVG5O3QMY8s118k7kQM8zzDZH12i_95", _VG),
}


class _Entry(BaseModel):
    image_path: ImageName
    """Such as mug_left_of_table.jpeg."""
    caption_options: list[Caption] = Field(min_length=4, max_length=4)

    def bundles(self) -> tuple[str, str]:
        parts = self.image_path.split("_")
        objects = f"{parts[0]} {parts[-1]}"
        return objects, f"{objects} {'across' if parts[1:2] in (['left'], ['right']) else 'along'}"


def _route(asked: SubsetRequest) -> Route:
    _, name, drive_id, images = SUBSETS[asked.subset]
    file = AnnotationFile((f"whatsup/{name}",), from_drive(drive_id), "the authors' Drive files")
    by_hand = advice("whatsup", "What's Up's JSON files and their image folders")
    if images in (_A, _B):
        return asked.route(file, [images], Layout(listed(_Entry), _controlled), by_hand)
    natural = Layout(listed(tuple[int, Caption, Caption]), _natural)
    return asked.route(file, [images], natural, by_hand)


def _controlled(asked: SubsetRequest, entries: Entries[_Entry], find: Find) -> Subset:
    sizes, examples = Counter(key for _, e in entries for key in e.bundles()), []
    for key, e in entries:
        # Part of a set or a pair would be easier than the whole, so it is in neither measure.
        whole = tuple(b if sizes[b] == n else "" for b, n in zip(e.bundles(), (4, 2), strict=True))
        examples.append(asked.example(key, [find(e.image_path)], e.caption_options, bundles=whole))
    name = asked.subset
    measures = Measure(name), Measure(f"{name}_pair", bundle=1), Measure(f"{name}_set", bundle=0)
    return Subset(name, tuple(examples), measures=measures)


def _natural(asked: SubsetRequest, entries: Entries[tuple[int, str, str]], find: Find) -> Subset:
    digits = 12 if asked.subset.startswith("coco") else 1
    examples = (asked.example(key, [find(f"{e[0]:0{digits}}.jpg")], e[1:]) for key, e in entries)
    return Subset(asked.subset, tuple(examples))


BENCHMARK = Declaration({name: one[0] for name, one in SUBSETS.items()}, _route, demos="drawn")
