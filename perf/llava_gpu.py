"""Time `choice` on LLaVA-1.5-7B's architecture, plain against shared, on one CUDA device.

    python -m perf.llava_gpu [--shots 5 0] [--stop-early]

It needs no download, and 15 GB of disk. The weights are random, and the data has SugarCrepe's
shape: 7,511 rows on 1,560 JPEG images, each asked in both caption orders. The shared path is a
whole `pytest evals/` run, which records a baseline. `--stop-early` then times a second run, without
the cache, to its verdict against that baseline. The plain path is timed on the first rows.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import transformers as tf
import yaml
from PIL import Image

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.benchmarks.sugarcrepe import SIZES
from pytest_vlmcomp.examples.example import DataRequest, Example
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.models.generative.chat import Chat
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations
from pytest_vlmcomp.prompting.shots import draw_shots
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from pytest_vlmcomp.scoring.scorer import Setup
from pytest_vlmcomp.sources.archives import VAL2017
from tests.support.tiny_generative import llama_style_tokenizer, llava_processor

ROWS = sum(SIZES.values())
WORDS = [a + b + c for a in "bdfgklmprst" for b in "aeiou" for c in "dgmnpt"]
"""Each is one token."""
CAPTION_TOKENS = (9, 19)
DEMONSTRATION_TOKENS = 26
"""Brings a 5-shot prompt to about the 3,909 tokens of the paper's."""
GRAIN = np.random.default_rng(0).integers(0, 40, (480, 640, 3), np.uint8)


def draw_picture(path: Path, seed: int) -> None:
    """640 x 480, with enough grain to make a file of a photograph's size."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(0, 200, (12, 16, 3), np.uint8)).resize((640, 480))
    Image.fromarray(np.asarray(smooth) + GRAIN).save(path, quality=92)


def captions(rng: random.Random, length: int) -> dict[str, str]:
    words = rng.choices(WORDS, k=length)
    changed = words.copy()
    changed[rng.randrange(length)] = rng.choice([word for word in WORDS if word not in words])
    return {"caption": " ".join(words), "negative_caption": " ".join(changed)}


def write_data(folder: Path, rows: int) -> None:
    """Rows in SugarCrepe's layout, and five demonstrations in demos.yaml."""
    rng, photos = random.Random(0), folder / "sugarcrepe" / "val2017"
    photos.mkdir(parents=True, exist_ok=True)
    names = [f"{row * VAL2017.fewest_images // ROWS:012}.jpg" for row in range(rows)]
    shown = [folder / f"demonstration-{index}.jpg" for index in range(5)]
    paths = shown + [photos / name for name in dict.fromkeys(names)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(draw_picture, paths, range(len(paths))))
    entries = [{"image": path.name, **captions(rng, DEMONSTRATION_TOKENS)} for path in shown]
    (folder / "demos.yaml").write_text(yaml.safe_dump({"demonstrations": entries}))
    for start, subset in enumerate(SIZES):
        content = {
            row: {"filename": names[row], **captions(rng, rng.randint(*CAPTION_TOKENS))}
            for row in range(start, rows, len(SIZES))
        }
        (photos.parent / f"{subset}.json").write_text(json.dumps(content))


def make_model(folder: Path):
    texts = [templates_for(folder, shots).choice(BLANK, "", "").text for shots in (0, 5)]
    tokenizer = llama_style_tokenizer([" ".join(WORDS), "USER: ASSISTANT: A B", *texts])
    images = tf.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size=336)
    # The defaults are LLaVA-1.5-7B's: CLIP ViT-L/14 at 336 pixels, and Llama 2 7B.
    # Random weights of the usual size amplify rounding, up to near the probe's limit.
    text = tf.LlamaConfig(vocab_size=32064, max_position_embeddings=4096, initializer_range=0.01)
    config = tf.LlavaConfig(
        text_config=text, image_token_index=tokenizer.convert_tokens_to_ids("<image>")
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    processor = llava_processor(tf.LlavaProcessor, images, tokenizer, 14)
    favour_answers(model.eval(), processor, folder)
    return model, processor


@torch.no_grad()
def favour_answers(model, processor, folder: Path) -> None:
    """Raise the logits of A and B alike, since a run refuses a model that replies otherwise."""
    chat, states = Chat(processor), []
    for shots in (0, 5):
        for example in first_rows(folder, 12)[::3]:
            prompt = scorer_for(folder, shots).prompts(example)[0]
            images = [picture.open() for picture in prompt.pictures]
            inputs = processor(text=chat.render(prompt), images=images, return_tensors="pt")
            output = model.model(**inputs.to(model.device, model.dtype), use_cache=False)
            states.append(output.last_hidden_state[0, -1].float())
    mean = torch.stack(states).mean(0)
    answers = processor.tokenizer.convert_tokens_to_ids(["▁A", "▁B"])
    model.lm_head.weight[answers] += (30 * mean / mean.dot(mean)).to(model.dtype)


def templates_for(folder: Path, shots: int) -> Templates:
    demonstrations = load_demonstrations(str(folder / "demos.yaml"), None)
    return Templates(draw_shots(demonstrations, shots, seed=0))


def scorer_for(folder: Path, shots: int) -> Choice:
    return Choice(Setup(templates_for(folder, shots)))


def first_rows(folder: Path, count: int) -> list[Example]:
    subsets = load_benchmark("sugarcrepe", DataRequest(folder)).subsets
    rows = (example for subset in subsets for example in subset.examples)
    return sorted(rows, key=lambda example: int(example.id))[:count]


def run_pytest(folder: Path, shots: int, *options: str) -> tuple[float, float, dict[str, float]]:
    """Seconds for the process, seconds for scoring, and each row's log-odds."""
    out = Path(tempfile.mkdtemp(prefix=f"{shots}-shot-", dir=folder))
    command = [
        *(sys.executable, "-m", "pytest", "evals/", "-q", "-n", "auto", "--vlm-no-cache"),
        f"--model=llava@{folder / 'weights'}",
        f"--shots={shots}",
        *([f"--vlm-demos={folder / 'demos.yaml'}"] if shots else []),
        "--vlm-benchmark=sugarcrepe",
        f"--vlm-data={folder}",
        f"--vlm-baseline-dir={folder / 'baselines'}",
        f"--vlm-out={out}",
        *options,
    ]
    start = time.perf_counter()
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if run.returncode or "runs whole" in run.stdout:
        raise SystemExit(run.stdout[-3000:] + run.stderr[-3000:])
    (summary,) = json.loads((out / "summary.json").read_text())["runs"]
    rows = map(json.loads, (out / "results.jsonl").read_text().splitlines())
    return seconds, summary["scoring_seconds"], {row["id"]: row["scores"][0][1] for row in rows}


def compare(folder: Path, plain: HfGenerative, shots: int, examples: list[Example]) -> None:
    seconds, scoring_seconds, odds = run_pytest(folder, shots, "--vlm-update-baseline")
    scorer = scorer_for(folder, shots)
    scorer.score(plain, examples[:2])  # CUDA's start-up belongs to loading.
    start = time.perf_counter()
    scores = scorer.score(plain, examples)
    plain_seconds = time.perf_counter() - start
    extrapolated = plain_seconds / len(examples) * len(odds)
    gaps = [abs(odds[x.id] - score.matrix[0][1]) for x, score in zip(examples, scores, strict=True)]
    prompts = [scorer.prompts(example)[0] for example in examples]
    encode = plain.processor.tokenizer.encode
    length = np.mean([len(encode(plain.render(p))) + 575 * len(p.pictures) for p in prompts])
    print(
        f"{shots} shots, {length:.0f} tokens a prompt\n"
        f"  shared: {scoring_seconds:.1f} s scoring {len(odds)} rows, {seconds:.1f} s for the "
        "whole process\n"
        f"  plain:  {plain_seconds:.1f} s scoring {len(examples)} rows, so {extrapolated:.0f} s "
        f"for all (extrapolated): {extrapolated / scoring_seconds:.1f} times as long\n"
        f"  log-odds differ by {np.mean(gaps):.3f} on average, and their standard deviation is "
        f"{np.std(list(odds.values())):.3f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--plain-rows", type=int, default=24)
    parser.add_argument("--shots", type=int, nargs="+", default=[5, 0])
    parser.add_argument("--stop-early", action="store_true")
    parser.add_argument("--keep", type=Path, help="A folder for the weights, data and results.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        write_data(folder, args.rows)
        model, processor = make_model(folder)
        # Stop now if work is not shared. The timed run would say so only after an hour.
        for note in HfGenerative(model, processor).notes:
            raise SystemExit(note)
        model.save_pretrained(folder / "weights")
        processor.save_pretrained(folder / "weights")
        print(
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers "
            f"{tf.__version__}, {model.num_parameters() / 1e9:.2f}B parameters, bfloat16",
            flush=True,
        )
        plain = HfGenerative(model, processor, share=False)
        for shots in args.shots:
            compare(folder, plain, shots, first_rows(folder, args.plain_rows))
            if args.stop_early:
                seconds, scoring, odds = run_pytest(folder, shots, "--vlm-stop-early")
                print(
                    f"  to a verdict: {scoring:.1f} s scoring {len(odds)} rows, {seconds:.1f} s "
                    "for the whole process",
                    flush=True,
                )


if __name__ == "__main__":
    main()
