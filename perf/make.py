"""Make a benchmark from 1,000 real captions, and check it against the targets.

    python -m perf.make DATA OUT

DATA holds `sugarcrepe/`, `sugarcrepe_pp/` and `aro/coco_karpathy_test.json`, with their photos.
It writes OUT/made.csv, and draws 100 rows to review into OUT/review.json. It exits 1 if a target
is missed.
"""

import argparse
import csv
import json
import os
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

from pytest_vlmcomp.files.storage import digest_of

CAPTIONS, REVIEWED = 1_000, 100
TARGETS = {
    "captions used": (70, 100),
    "swaps": (10, 100),
    "replaced objects": (0, 40),
    "shorter": (45, 55),
    "GPT-2": (0, 60),
}
MOST_SECONDS = 480


def true_captions(data: Path) -> tuple[list[tuple[Path, str]], list[tuple[Path, str]]]:
    """COCO's own, and enough of SugarCrepe++'s paraphrases of them to make 1,000."""
    paths: dict[str, Path] = {}

    def distinct(pairs) -> list[tuple[Path, str]]:
        return sorted({(paths.setdefault(p.stem[-12:], p), " ".join(c.split())) for p, c in pairs})

    def read(pattern: str) -> list:
        return [json.loads(path.read_bytes()) for path in sorted(data.glob(pattern))]

    val = data / "sugarcrepe/val2017"
    (karpathy,) = read("aro/coco_karpathy_test.json")
    coco = distinct(
        [(data / "aro" / row["image"], text) for row in karpathy for text in row["caption"]]
        + [
            (val / r["filename"], r["caption"])
            for f in read("sugarcrepe/*.json")
            for r in f.values()
        ]
    )
    more = distinct(
        (val / r["filename"], r["caption2"]) for f in read("sugarcrepe_pp/*.json") for r in f
    )
    return coco, random.Random(0).sample([p for p in more if p not in coco], CAPTIONS - len(coco))


def make(captions: list[tuple[Path, str]], out: Path, *options: str) -> None:
    """Runs `vlmcomp make` in OUT, with a cache of its own there."""
    lines = [json.dumps({"image": str(path), "caption": text}) for path, text in captions]
    (out / "source.jsonl").write_text("\n".join(lines))
    command = [Path(sys.executable).with_name("vlmcomp"), "make", "source.jsonl", *options]
    subprocess.run(command, cwd=out, env=os.environ | {"VLMCOMP_HOME": "cache"}, check=True)


def read_rows(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def was_tuned_on(image: str | Path) -> bool:
    """The rules were written with every row of these photos in view, so none is reviewed."""
    return int(digest_of(Path(image).name), 16) % 3 == 0


def figures(rows: list[dict[str, str]], captions: list[tuple[Path, str]]) -> dict[str, float]:
    """In percent, over the rows of those captions. A tie in length is half right."""
    wanted = {(path.name, text) for path, text in captions}
    rows = [row for row in rows if (Path(row["image"]).name, row["caption"]) in wanted]
    longer = [len(row["negative_caption"]) - len(row["caption"]) for row in rows]
    totals = {
        "swaps": sum(row["subset"].startswith("swap") for row in rows),
        "replaced objects": sum(row["subset"] == "replace_object" for row in rows),
        "shorter": sum(0.5 if lead == 0 else lead > 0 for lead in longer),
        "GPT-2": sum(row["blind_guess"] == "right" for row in rows),
    }
    used = {(row["image"], row["caption"]) for row in rows}
    shares = {name: 100 * total / len(rows) for name, total in totals.items()}
    return {"captions used": 100 * len(used) / len(captions), **shares}


def main(data: Path, out: Path) -> bool:
    out.mkdir(parents=True)
    coco, paraphrases = true_captions(data)
    began = time.monotonic()
    make(coco + paraphrases, out, "--out=made.csv")
    seconds, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.0f} s, {sum(used[:2]):.0f} s of CPU, {used.ru_maxrss / 1e6:.1f} GB")

    rows = read_rows(out / "made.csv")
    fresh = [row for row in rows if not was_tuned_on(row["image"])]
    (out / "review.json").write_text(json.dumps(random.Random(2).sample(fresh, REVIEWED), indent=1))
    parts = {
        "COCO's own": coco,
        "all": coco + paraphrases,
    }
    found = {name: figures(rows, captions) for name, captions in parts.items()}
    for name, own in found.items():
        print(f"{name}:", ", ".join(f"{figure} {value:.1f}%" for figure, value in own.items()))
    are_met = all(low <= found["all"][name] <= high for name, (low, high) in TARGETS.items())
    return are_met and seconds <= MOST_SECONDS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    sys.exit(not main(args.data.resolve(), args.out))
