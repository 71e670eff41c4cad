"""The main job, as a user does it: record a model, then gate an int8 copy and a damaged one.

    python -m perf.main_job DATA siglip --vlm-dtype float32
    python -m perf.main_job DATA smolvlm

It works in a new folder. Options after the model are for recording. The copies are saved
checkpoints, with every linear layer rounded to 8 bits, or the vision tower to 3.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WEIGHTS = {
    "siglip": ("AutoModel", "google/siglip-base-patch16-224"),
    "smolvlm": ("AutoModelForImageTextToText", "HuggingFaceTB/SmolVLM-256M-Instruct"),
}


def save_rounded(model_name, folder, bits, part=""):
    """In groups of 64 weights, as weight-only quantisers do."""
    import torch
    import transformers

    kind, weights = WEIGHTS[model_name]
    model = getattr(transformers, kind).from_pretrained(weights, dtype=torch.float32)
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and part in name and name != "lm_head":
            groups = layer.weight.data.reshape(-1, 64)
            step = groups.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / (2 ** (bits - 1) - 1)
            layer.weight.data = ((groups / step).round() * step).reshape(layer.weight.shape)
    model.save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(weights).save_pretrained(folder)


def timed(*arguments):
    print("\n$ pytest evals/", *arguments, flush=True)
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    code = subprocess.run([sys.executable, "-m", "pytest", "evals/", *arguments]).returncode
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"Exit {code} after {time.perf_counter() - start:.0f} s, {cpu:.0f} s of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", choices=WEIGHTS)
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"VLMCOMP_DATA": str(args.data.resolve()), "VLMCOMP_HOME": f"{folder}/home"}
        os.chdir(folder)
        subprocess.run([Path(sys.executable).with_name("vlmcomp"), "init"], check=True)
        save_rounded(args.model, "int8", 8)
        save_rounded(args.model, "damaged", 3, part="vision_model")
        model = f"--model={args.model}"
        timed(model, "--vlm-benchmark=sugarcrepe", *options, "--vlm-update-baseline")
        timed(f"{model}@./int8", "-n2")
        timed(f"{model}@./int8")  # From the cache that the workers filled.
        timed(f"{model}@./damaged", "--vlm-stop-early", "--vlm-no-cache")
        timed(f"{model}@./damaged", "--vlm-stop-early", "--vlm-no-cache", "-n2")


if __name__ == "__main__":
    main()
