"""Make a benchmark from real captions, and measure it with models that took no part in that.

    python -m perf.make time DATA OUT     # Makes OUT/made.csv from 1,000 captions.
    python -m perf.make score DATA OUT    # Scores it, and draws OUT/review.json to look at.

DATA holds `sugarcrepe/`, `sugarcrepe_pp/` and `aro/coco_karpathy_test.json`, with their photos.
Each exits 1 if a target is missed.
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

import torch
from PIL import Image
from transformers import AutoModel, AutoModelForCausalLM, AutoProcessor, AutoTokenizer

from pytest_vlmcomp.files.storage import digest_of

LANGUAGE_MODEL, SIGLIP = "openai-community/gpt2", "google/siglip-base-patch16-224"
TARGETS = {"yield": (70, 100), "shorter": (45, 55), "GPT-2": (0, 60), "SigLIP": (70, 100)}
CAPTIONS, MOST_SECONDS = 1_000, 300
SIGLIP_PHOTOS, REVIEWED = 70, 100


def true_captions(data: Path) -> tuple[list[tuple[Path, str]], list[tuple[Path, str]]]:
    """COCO's own, and enough of SugarCrepe++'s paraphrases of them to fill the timed run."""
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


def was_tuned_on(image: str | Path) -> bool:
    """The thresholds and word lists were set by reading the rows of these photos."""
    return int(digest_of(Path(image).name), 16) % 3 == 0


def in_batches(function, items: list) -> dict:
    batches = (items[start : start + 16] for start in range(0, len(items), 16))
    return {item: value for b in batches for item, value in zip(b, function(b), strict=True)}


def log_probs(texts: list[str]) -> dict[str, float]:
    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(LANGUAGE_MODEL, pad_token="<|endoftext|>")

    def score(batch: list[str]) -> list[float]:
        fed = tokenizer([tokenizer.bos_token + t for t in batch], padding=True, return_tensors="pt")
        each = model(**fed).logits[:, :-1].log_softmax(-1).gather(2, fed.input_ids[:, 1:, None])
        return (each[..., 0] * fed.attention_mask[:, 1:]).sum(1).tolist()

    return in_batches(score, texts)


def embeddings(texts: list[str], images: list[Path]) -> dict:
    model = AutoModel.from_pretrained(SIGLIP)
    processor = AutoProcessor.from_pretrained(SIGLIP)

    def of_texts(batch: list[str]) -> torch.Tensor:
        fed = processor(text=batch, padding="max_length", max_length=64, return_tensors="pt")
        return model.text_model(fed.input_ids).pooler_output

    def of_images(batch: list[Path]) -> torch.Tensor:
        fed = processor(images=[Image.open(p).convert("RGB") for p in batch], return_tensors="pt")
        return model.vision_model(fed.pixel_values).pooler_output

    found = in_batches(of_texts, texts) | in_batches(of_images, images)
    return {key: vector / vector.norm() for key, vector in found.items()}


def timed(data: Path, out: Path) -> bool:
    out.mkdir(parents=True)
    lines = [
        json.dumps({"image": str(p), "caption": c}) for part in true_captions(data) for p, c in part
    ]
    (out / "source.jsonl").write_text("\n".join(lines))
    command = [Path(sys.executable).with_name("vlmcomp"), "make", "source.jsonl", "--out=made.csv"]
    began = time.monotonic()
    subprocess.run(command, cwd=out, env=os.environ | {"VLMCOMP_HOME": "cache"}, check=True)
    seconds, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.0f} s, {sum(used[:2]):.0f} s of CPU, {used.ru_maxrss / 1e6:.1f} GB")
    return seconds <= MOST_SECONDS


@torch.no_grad()
def scored(data: Path, out: Path) -> bool:
    """Only the rows of COCO's captions: the paraphrases are a language model's."""
    coco = {(path.name, text) for path, text in true_captions(data)[0]}
    with (out / "made.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [r for r in csv.DictReader(file) if (Path(r["image"]).name, r["caption"]) in coco]
    fresh = [row for row in rows if not was_tuned_on(row["image"])]
    (out / "review.json").write_text(json.dumps(random.Random(0).sample(fresh, REVIEWED), indent=1))

    def texts_of(part: list[dict[str, str]]) -> list[str]:
        return sorted({r[c] for r in part for c in ("caption", "negative_caption")}, key=len)

    shown = random.Random(0).sample(sorted({row["image"] for row in rows}), SIGLIP_PHOTOS)
    likelihood = log_probs(texts_of(rows))
    vectors = embeddings(
        texts_of([r for r in rows if r["image"] in shown]), [out / p for p in shown]
    )
    judges = {
        "shorter": lambda text, row: -len(text),
        "fewer words": lambda text, row: -len(text.split()),
        "GPT-2": lambda text, row: likelihood[text],
        "SigLIP": lambda text, row: float(vectors[text] @ vectors[out / row["image"]]),
    }
    parts = {k: [r for r in rows if r["subset"] == k] for k in sorted({r["subset"] for r in rows})}
    for name, part in (parts | {"not tuned on": fresh, "all": rows}).items():
        captions = sum(name != "not tuned on" or not was_tuned_on(photo) for photo, _ in coco)
        scores, cells = {"yield": 100 * len(part) / captions}, []
        for judge, score in judges.items():
            judged = [r for r in part if judge != "SigLIP" or r["image"] in shown]
            leads = [score(r["caption"], r) - score(r["negative_caption"], r) for r in judged]
            if leads:
                scores[judge] = 100 * sum(0.5 if x == 0 else x > 0 for x in leads) / len(leads)
                cells.append(f"{judge} {scores[judge]:5.1f}% of {len(leads):3}")
        print(f"{name:18}yield {scores['yield']:4.1f}% of {captions}", *cells, sep="  ")
    return all(low <= scores[name] <= high for name, (low, high) in TARGETS.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["time", "score"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    sys.exit(not {"time": timed, "score": scored}[args.step](args.data.resolve(), args.out))
