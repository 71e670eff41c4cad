"""Time `choice` on LLaVA-1.5-7B's architecture, plain against shared, on one CUDA device.

    python -m perf.llava_gpu

It needs no download. The weights are random, and the data has SugarCrepe's shape: 7,511 rows on
1,560 JPEG images, each asked in both caption orders. The plain path is timed on the first rows.
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from PIL import Image

from pytest_vlmcomp.benchmarks.example import Example
from pytest_vlmcomp.benchmarks.picture import BLANK, Picture
from pytest_vlmcomp.models.hf_generative import HfGenerative
from pytest_vlmcomp.prompting.demonstration import Demonstration
from pytest_vlmcomp.prompting.shots import Shot
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from tests.support.tiny_generative import llama_style_tokenizer, llava_processor

ROWS, IMAGES, ROWS_PER_CALL = 7511, 1560, 64
WORDS = [a + b + c for a in "bdfgklmprst" for b in "aeiou" for c in "dgmnpt"]
"""Each is one token."""
CAPTION_TOKENS = (9, 19)
DEMONSTRATION_TOKENS = 22
"""Brings a 5-shot prompt to about the 3,909 tokens of the paper's."""


def draw_picture(folder: Path, index: int) -> Picture:
    """640 x 480, with enough grain to make a file of a photograph's size."""
    rng = np.random.default_rng(index)
    smooth = Image.fromarray(rng.integers(0, 200, (12, 16, 3), np.uint8)).resize((640, 480))
    path = folder / f"{index}.jpg"
    grainy = np.asarray(smooth) + rng.integers(0, 40, (480, 640, 3), np.uint8)
    Image.fromarray(grainy).save(path, quality=92)
    return Picture(path.name, str(path))


def caption_pair(rng: random.Random, length: int) -> tuple[str, str]:
    words = rng.choices(WORDS, k=length)
    changed = words.copy()
    changed[rng.randrange(length)] = rng.choice([word for word in WORDS if word not in words])
    return " ".join(words), " ".join(changed)


def make_data(folder: Path, rows: int) -> tuple[list[Example], tuple[Shot, ...]]:
    rng = random.Random(0)
    with ThreadPoolExecutor() as pool:
        count = 5 + rows * IMAGES // ROWS + 1
        pictures = list(pool.map(lambda index: draw_picture(folder, index), range(count)))
    shots = tuple(
        Shot(Demonstration(picture, *caption_pair(rng, DEMONSTRATION_TOKENS)), index % 2 == 0)
        for index, picture in enumerate(pictures[:5])
    )
    examples = []
    for row in range(rows):
        captions = caption_pair(rng, rng.randint(*CAPTION_TOKENS))
        examples.append(Example("made", "up", str(row), (pictures[5 + row * IMAGES // ROWS],), captions))
    return examples, shots


def make_model(shots: tuple[Shot, ...]):
    prompts = (scorer_for(some).templates.choice(BLANK, "", "") for some in ((), shots))
    tokenizer = llama_style_tokenizer([" ".join(WORDS), *(prompt.text for prompt in prompts)])
    images = tf.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size=336)
    # The defaults are LLaVA-1.5-7B's: CLIP ViT-L/14 at 336 pixels, and Llama 2 7B.
    config = tf.LlavaConfig(
        text_config=tf.LlamaConfig(vocab_size=32064, max_position_embeddings=4096),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    return model.eval(), llava_processor(tf.LlavaProcessor, images, tokenizer, 14)


def scorer_for(shots: tuple[Shot, ...]) -> Choice:
    return Choice(Templates(shots, paper=True, raw=True))


def timed(model: HfGenerative, scorer: Choice, examples: list[Example]) -> tuple[float, np.ndarray]:
    start, scores = time.perf_counter(), []
    for first in range(0, len(examples), ROWS_PER_CALL):
        scores += scorer.score(model, examples[first : first + ROWS_PER_CALL])
    return time.perf_counter() - start, np.array([score.matrix[0][1] for score in scores])


def mean_length(model: HfGenerative, scorer: Choice, examples: list[Example]) -> float:
    prompts = [scorer.prompts(example)[0] for example in examples]
    encode = model.processor.tokenizer.encode
    return float(np.mean([len(encode(model.render(p))) + 575 * len(p.pictures) for p in prompts]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--plain-rows", type=int, default=64)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        examples, shots = make_data(Path(folder), args.rows)
        model, processor = make_model(shots)
        print(
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers "
            f"{tf.__version__}, {model.num_parameters() / 1e9:.2f}B parameters, bfloat16"
        )
        for some in ((), shots):
            # New wrappers, so that no mode finds the image features of another.
            shared, plain = HfGenerative(model, processor), HfGenerative(model, processor, share=False)
            if not shared.shares:
                raise SystemExit(shared.notes[0])
            scorer, few = scorer_for(some), examples[: args.plain_rows]
            torch.cuda.reset_peak_memory_stats()
            seconds, scores = timed(shared, scorer, examples)
            peak = torch.cuda.max_memory_allocated() / 2**30
            plain_seconds, plain_scores = timed(plain, scorer, few)
            extrapolated = plain_seconds / len(few) * len(examples)
            print(
                f"{len(some)} shots, {mean_length(shared, scorer, examples):.0f} tokens a prompt\n"
                f"  shared: {seconds:.1f} s for {len(examples)} rows, peak {peak:.1f} GiB\n"
                f"  plain:  {plain_seconds:.1f} s for {len(few)} rows, so {extrapolated:.0f} s for "
                f"all (extrapolated): {extrapolated / seconds:.1f} times as long\n"
                f"  log-odds differ by {np.abs(scores[: len(few)] - plain_scores).mean():.3f} on "
                f"average, and their standard deviation is {scores.std():.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
