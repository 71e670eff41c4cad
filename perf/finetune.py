"""Fine-tune SigLIP's text head on a made training table, and gate the result.

    vlmcomp make SOURCE --out mine.csv --train train.csv
    python -m perf.finetune train.csv mine.csv FEATURES.pt

The head is the last linear layer of the text tower. All below it is frozen, so its inputs are
computed once, in bfloat16, and kept in FEATURES.pt. It exits 1 unless the careful tune gains on
the benchmark, and the gate fails the overdone one on retrieval.
"""

import argparse
import copy
import hashlib
import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from perf.make import read_rows
from pytest_vlmcomp import compare, evaluate

SIGLIP = "google/siglip-base-patch16-224"
RECIPES = {
    "careful": {"rate": 3e-4, "steps": 30, "contrastive_weight": 1.0},
    "overdone": {"rate": 3e-3, "steps": 30, "contrastive_weight": 0.0},
}
"""Chosen by cross-validation within the training table."""


class FrozenSiglip:
    """Image embeddings, and text states from just before the head."""

    def __init__(self, path: Path) -> None:
        self.model = AutoModel.from_pretrained(SIGLIP).requires_grad_(False)
        self.processor = AutoProcessor.from_pretrained(SIGLIP)
        self.head, self.model.text_model.head = self.model.text_model.head, torch.nn.Identity()
        self.model.bfloat16()
        self.path, self.features = path, torch.load(path) if path.exists() else {}

    def images(self, images: list[Image.Image]) -> torch.Tensor:
        def encode(batch):
            pixels = self.processor(images=batch, return_tensors="pt").pixel_values
            return self.model.vision_model(pixels.bfloat16())

        return self._kept([hashlib.sha256(i.tobytes()).hexdigest() for i in images], images, encode)

    def texts(self, texts: list[str]) -> torch.Tensor:
        def encode(batch):
            options = {"padding": "max_length", "max_length": 64, "truncation": True}
            tokens = self.processor(text=batch, return_tensors="pt", **options)
            return self.model.text_model(tokens.input_ids)

        return self._kept(texts, texts, encode)

    def _kept(self, keys, inputs, encode) -> torch.Tensor:
        new = list(
            {k: x for k, x in zip(keys, inputs, strict=True) if k not in self.features}.items()
        )
        for start in range(0, len(new), 32):
            names, batch = zip(*new[start : start + 32], strict=True)
            self.features |= zip(names, encode(list(batch)).pooler_output.float(), strict=True)
        if new:
            torch.save(self.features, self.path)
        return torch.stack([self.features[key] for key in keys])


class WithHead:
    """A `ContrastiveModel`."""

    def __init__(self, frozen: FrozenSiglip, head: torch.nn.Linear) -> None:
        self.frozen, self.head = frozen, head

    def encode_images(self, images):
        return self.frozen.images(list(images))

    def encode_texts(self, texts):
        return self.head(self.frozen.texts(list(texts))).detach()


def training_features(frozen: FrozenSiglip, table: Path) -> list[torch.Tensor]:
    """The photos, and for each row its photo's index and its true and false captions."""
    rows = read_rows(table)
    names = sorted({row["image"] for row in rows})
    return [
        frozen.images([Image.open(table.parent / name).convert("RGB") for name in names]),
        torch.tensor([names.index(row["image"]) for row in rows]),
        frozen.texts([row["caption"] for row in rows]),
        frozen.texts([row["negative_caption"] for row in rows]),
    ]


def tuned_head(frozen, features, rate, steps, contrastive_weight) -> torch.nn.Linear:
    """Full-batch SGD. A true caption must beat its false one and, if weighted, pick its photo."""
    normalise, cross_entropy = torch.nn.functional.normalize, torch.nn.functional.cross_entropy
    photos, owners, *captions = features
    photos = normalise(photos) * frozen.model.logit_scale.float().exp()
    head = copy.deepcopy(frozen.head).requires_grad_(True)
    optimiser = torch.optim.SGD(head.parameters(), lr=rate, momentum=0.9)
    for _ in range(steps):
        true, false = (normalise(head(states)) for states in captions)
        margins = (photos[owners] * (true - false)).sum(1)
        loss = torch.nn.functional.softplus(-margins).mean()
        loss = loss + contrastive_weight * cross_entropy(true @ photos.T, owners)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return head


def main(training: Path, benchmark: Path, features_file: Path) -> bool:
    frozen = FrozenSiglip(features_file)
    features = training_features(frozen, training)
    benchmarks = [str(benchmark), f"retrieval:{benchmark}"]
    base = evaluate(WithHead(frozen, frozen.head), benchmarks, name="siglip")
    verdicts = {}
    for name, recipe in RECIPES.items():
        model = WithHead(frozen, tuned_head(frozen, features, **recipe))
        comparison = compare(base, evaluate(model, benchmarks, name=name))
        print(f"\n{name}: the gate {'passes' if comparison.passed else 'fails'}\n{comparison}")
        verdicts[name] = {verdict.name: verdict for verdict in comparison.verdicts}
    gain = verdicts["careful"][f"{benchmark.stem}/all"].change
    forgetting = verdicts["overdone"][f"{benchmark.stem}-retrieval/all"]
    return gain.new > gain.old and forgetting.reason == "regressed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("training", "benchmark", "features"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    sys.exit(not main(args.training, args.benchmark, args.features))
