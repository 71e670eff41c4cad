"""Whether `vlmcomp explain` names faults that were planted in SigLIP and SmolVLM, and how fast.

    python perf/explain.py --data DIR --work DIR [CASE ...]

DIR holds SugarCrepe, as for `--vlm-data`. A CASE is a pattern, such as 'siglip/*'. Each result is
kept in the work folder, and a case that has one is not run again. `time` runs the command from a
cold cache, and `advice` runs the gate before and after following the advice.
"""

import argparse
import copy
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from pytest_vlmcomp.explaining.api import explain

SOURCES = {
    "siglip": ("google/siglip-base-patch16-224", transformers.AutoModel),
    "smolvlm": ("HuggingFaceTB/SmolVLM-256M-Instruct", transformers.AutoModelForImageTextToText),
}
IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
VISION, TEXT = "vision_model.encoder.layers", "text_model.encoder.layers"


def linear_weights(module):
    return [layer.weight for layer in module.modules() if isinstance(layer, torch.nn.Linear)]


def rounded(module, bits):
    """To the nearest of 2^bits - 1 levels, in groups of 64 weights."""
    for weight in linear_weights(module):
        groups = weight.float().view(-1, 64)
        step = groups.abs().amax(1, keepdim=True).clamp(min=1e-12) / (2 ** (bits - 1) - 1)
        weight.copy_(((groups / step).round() * step).view_as(weight))
    return module


def noisy(module, size):
    for weight in linear_weights(module):
        weight += size * weight.std() * torch.randn_like(weight)


def original(preset, dtype=torch.bfloat16):
    source, kind = SOURCES[preset]
    return kind.from_pretrained(source, dtype=dtype).eval().requires_grad_(False)


@cache
def int8(preset):
    return rounded(original(preset), 8)


def processor_of(preset, **settings):
    processor = transformers.AutoProcessor.from_pretrained(SOURCES[preset][0])
    vars(processor.image_processor).update(settings)
    return processor


def saved(preset, model, **settings):
    folder = SCRATCH / "candidate"
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder)
    processor_of(preset, **settings).save_pretrained(folder)
    return f"{preset}@{folder}"


def checkpoint(preset, *damages, **settings):
    """The int8 model, saved with each (module, function, argument) applied."""
    torch.manual_seed(0)
    model = copy.deepcopy(int8(preset))
    for name, damage, *arguments in damages:
        damage(model.get_submodule(name), *arguments)
    return saved(preset, model, **settings)


def without_block(encoder, index):
    del encoder.layers[index]
    encoder.config.num_hidden_layers -= 1


class Port:
    """SigLIP in int8 behind someone's own preprocessing. `explain` sees only its embeddings."""

    def __init__(self, image=lambda image: image, tokens=(), **settings):
        self.processor, self.edit = processor_of("siglip", **settings), image
        self.options = {"padding": "max_length", "truncation": True, **dict(tokens)}

    def encode_images(self, images):
        pixels = self.processor.image_processor(list(map(self.edit, images)), return_tensors="pt")
        return self.run("image", pixels["pixel_values"])

    def encode_texts(self, texts):
        ids = self.processor.tokenizer(list(texts), return_tensors="pt", **self.options)[
            "input_ids"
        ]
        if "max_length" in self.options:
            ids = torch.nn.functional.pad(ids, (0, 64 - ids.shape[1]), value=1)
        return self.run("text", ids)

    def run(self, tower, inputs):
        inputs = inputs.bfloat16() if tower == "image" else inputs
        return getattr(int8("siglip"), f"get_{tower}_features")(inputs).pooler_output


class Onnx(Port):
    def run(self, tower, inputs):
        return onnx_session(tower).run(None, {"x": inputs.numpy()})[0]


@cache
def onnx_session(tower):
    import onnxruntime

    path = ARGS.work / f"{tower}.onnx"
    if not path.exists():
        model = copy.deepcopy(int8("siglip")).float()
        features = getattr(model, f"get_{tower}_features")
        model.forward = lambda x: features(x).pooler_output
        example = torch.zeros(2, 3, 224, 224) if tower == "image" else torch.ones(2, 64).long()
        torch.onnx.export(model, (example,), path, dynamic_shapes=[{0: "batch"}], optimize=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)


def bgr(image):
    return Image.fromarray(np.asarray(image)[..., ::-1])


def centre(image):
    return ImageOps.fit(image, (224, 224), Image.Resampling.BILINEAR)


def preset(model, setting):
    (SCRATCH / "models.yaml").write_text(f"changed: {{model: {model}, {setting}}}")
    return "changed"


siglip, smolvlm = partial(checkpoint, "siglip"), partial(checkpoint, "smolvlm")

# Each case's right causes, and how to build its candidate.
CASES = {
    "siglip/block-3-bits": ([f"{VISION}.7"], lambda: siglip((f"{VISION}.7", rounded, 3))),
    "siglip/text-block-2-bits": ([f"{TEXT}.4"], lambda: siglip((f"{TEXT}.4", rounded, 2))),
    "siglip/tower-4-bits": (["vision_model"], lambda: siglip(("vision_model", rounded, 4))),
    "siglip/dropped": ([f"{VISION}.5"], lambda: siglip(("vision_model.encoder", without_block, 5))),
    "siglip/imagenet": (["normalisation"], lambda: siglip(**IMAGENET)),
    "siglip/onnx-bgr": (["bgr"], lambda: Onnx(bgr, resample=2)),
    "siglip/port-crop": (["crop"], lambda: Port(centre)),
    "siglip/port-longest": (["padding"], lambda: Port(tokens={"padding": "longest"})),
    "two/bgr-mirrored": (["bgr", "mirrored"], lambda: Port(lambda i: bgr(ImageOps.mirror(i)))),
    "two/block-normalisation": (
        [f"{TEXT}.9", "normalisation"],
        lambda: siglip((f"{TEXT}.9", rounded, 2), do_normalize=False),
    ),
    "smolvlm/connector": (["model.connector"], lambda: smolvlm(("model.connector", rounded, 2))),
    "smolvlm/language-block": (
        ["model.text_model.layers.14"],
        lambda: smolvlm(("model.text_model.layers.14", rounded, 2)),
    ),
    "smolvlm/imagenet": (["normalisation"], lambda: smolvlm(**IMAGENET)),
    # The thresholds were fixed before any of these was run.
    "later/siglip-onnx-shrunk": (["resolution"], lambda: Onnx(lambda i: i.resize((72, 72), 2))),
    "later/siglip-onnx-unscaled": (["rescaling"], lambda: Onnx(do_rescale=False)),
    "later/siglip-onnx-cut": (["truncation"], lambda: Onnx(tokens={"max_length": 9})),
    "later/siglip-port-letterbox": (
        ["letterbox"],
        lambda: Port(lambda i: ImageOps.pad(i, (224, 224), color=(114, 114, 114))),
    ),
    "later/siglip-noisy-layer": (
        [f"{VISION}.2.mlp.fc1"],
        lambda: siglip((f"{VISION}.2.mlp.fc1", noisy, 0.5)),
    ),
    "later/siglip-text-head": (
        ["text_model.head"],
        lambda: siglip(("text_model.head", rounded, 3)),
    ),
    "later/siglip-two-towers": (
        [f"{VISION}.10", f"{TEXT}.1"],
        lambda: siglip((f"{VISION}.10", rounded, 2), (f"{TEXT}.1", noisy, 0.5)),
    ),
    "later/smolvlm-vision-block": (
        [f"model.{VISION}.3"],
        lambda: smolvlm((f"model.{VISION}.3", rounded, 2)),
    ),
    "later/smolvlm-noisy-attention": (
        ["model.text_model.layers.20"],
        lambda: smolvlm(("model.text_model.layers.20.self_attn", noisy, 1.0)),
    ),
    "later/siglip-port-unlisted": ([], lambda: Port(lambda i: ImageOps.solarize(i, 160))),
    "harmless/siglip-saved-again": ([], lambda: saved("siglip", original("siglip", torch.float32))),
    "harmless/siglip-float16": ([], lambda: saved("siglip", original("siglip", torch.float16))),
    "harmless/siglip-int8": ([], siglip),
    "harmless/siglip-torchao": ([], lambda: preset("siglip", "quantize: int8")),
    "harmless/siglip-eager": (
        [],
        lambda: preset("siglip", "load_options: {attn_implementation: eager}"),
    ),
    "harmless/siglip-onnx": ([], Onnx),
    "harmless/siglip-other-dtype": (
        [],
        lambda: (original("siglip", torch.float32), processor_of("siglip")),
    ),
    "harmless/smolvlm-saved-again": ([], lambda: saved("smolvlm", original("smolvlm"))),
    "harmless/smolvlm-int8": ([], smolvlm),
    "harmless/smolvlm-torchao": ([], lambda: preset("smolvlm", "quantize: int8")),
}


def run_case(name):
    expected, build = CASES[name]
    candidate, base = build(), "smolvlm" if "smolvlm" in name else "siglip"
    presets = SCRATCH / "models.yaml" if candidate == "changed" else None
    started = time.process_time()
    found = explain(base, candidate, "sugarcrepe", data_dir=ARGS.data, presets=presets)
    # Naming the one damaged layer of a module names that module.
    first = [f"{cause.name}." for cause in found.causes[: len(expected) or None]]
    named = all(any(cause.startswith(f"{right}.") for cause in first) for right in expected)
    is_right = named and len(first) == len(expected)
    return {"right": is_right, "cpu_seconds": time.process_time() - started, **asdict(found)}


def command(*words, home="home"):
    environment = os.environ | {"VLMCOMP_HOME": str(ARGS.work / home)}
    words = [*words, "--vlm-benchmark=sugarcrepe", f"--vlm-data={ARGS.data}"]
    return subprocess.run(words, env=environment, stdout=subprocess.PIPE, text=True)


def time_from_cold():
    """A checkpoint with one fault in its weights and one in its processor."""
    shutil.rmtree(ARGS.work / "cold", ignore_errors=True)
    candidate = siglip((f"{VISION}.7", rounded, 3), image_mean=(0.1, 0.9, 0.5))
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = command("vlmcomp", "explain", "siglip", candidate, "--format=json", home="cold")
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = sum(after[:2]) - sum(before[:2])
    return {
        "right": seconds <= 240,
        "seconds": seconds,
        "cpu_seconds": cpu,
        **json.loads(done.stdout),
    }


def follow_advice():
    model = original("siglip")
    rounded(rounded(model.vision_model, 8).encoder.layers[7], 2)
    gate = partial(command, "pytest", "-q", "evals", "--vlm-against=siglip", "--vlm-limit=40")
    red = gate(f"--model={(candidate := saved('siglip', model))}")
    found = json.loads(command("vlmcomp", "explain", "siglip", candidate, "--format=json").stdout)
    name = found["causes"][0]["name"]
    model.get_submodule(name).load_state_dict(original("siglip").get_submodule(name).state_dict())
    green = gate(f"--model={saved('siglip', model)}")
    print(red.stdout[-2500:], green.stdout[-2500:], file=sys.stderr)
    return {"right": (red.returncode, green.returncode) == (1, 0), **found}


def main():
    runs = {name: partial(run_case, name) for name in CASES}
    for name, run in (runs | {"time": time_from_cold, "advice": follow_advice}).items():
        if not any(fnmatch(name, pattern) for pattern in ARGS.cases):
            continue
        path = ARGS.work / "results" / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(run(), indent=2))
        result = json.loads(path.read_text())
        causes = ", ".join(f"{cause['name']} {cause['share']:.2f}" for cause in result["causes"])
        times = "".join(f", {result[key]:.0f} {key}" for key in result if key.endswith("seconds"))
        verdict = "right" if result["right"] else "WRONG"
        print(f"{verdict} {name}: {causes or 'no cause'} (change {result['change']:.3f}{times})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--work", type=lambda text: Path(text).resolve(), required=True)
    ARGS = parser.parse_args()
    os.environ["VLMCOMP_HOME"] = str(ARGS.work / "home")
    ARGS.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ARGS.work) as scratch:
        SCRATCH = Path(scratch)
        main()
