"""Pictures and prompts for tests of generative models, and every result a model gives for them."""

import numpy as np
from PIL import Image

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.prompting.prompt import Prompt

CAPTIONS = ("a red circle", "a red circle above a blue square", "a green dog", "the cat on a dog")


def noise_pictures(folder, count, sizes=((60, 90), (100, 50), (70, 70))):
    pictures = []
    for index in range(count):
        shape = (*sizes[index % len(sizes)], 3)
        path = folder / f"{index}.png"
        Image.fromarray(np.random.default_rng(index).integers(0, 256, shape, np.uint8)).save(path)
        pictures.append(Picture(path.name, str(path)))
    return pictures


def few_shot(demonstrations, pictures, captions=CAPTIONS):
    prefix = tuple(part for shown in demonstrations for part in ("A dog\n", shown, ". It is: A\n"))
    return [
        Prompt(prefix, (picture, f"Does this show {caption}?"))
        for picture in pictures
        for caption in captions
    ]


def mixed_prompts(pictures):
    """Two prefixes and none, text before the picture, two pictures, none, a system, no template."""
    a, b, c, d = pictures[:4]
    prefix = few_shot([a, b], [c])[0].prefix
    return [
        *few_shot([a, b], [c, d, a]),
        *few_shot([], [c, d], CAPTIONS[:2]),
        *few_shot([b], [c], CAPTIONS[2:]),
        *(Prompt(prefix, (f"Is {caption} here?\n", d)) for caption in CAPTIONS[:3]),
        Prompt(prefix, (c, d, "the left or the right?")),
        Prompt(prefix, ("a dog?",)),
        Prompt(prefix, (c, "a dog?"), system="Answer yes or no."),
        Prompt((), ("USER: ", d, "\n a cat? ASSISTANT: "), raw=True),
    ]


def all_scores(model, prompts):
    """One row per prompt. The third answer has several tokens."""
    replies = [CAPTIONS[len(prompt.text) % len(CAPTIONS)] for prompt in prompts]
    return np.column_stack(
        [
            model.answer_log_probs(prompts, ("A", "B", "zebra")),
            model.reply_log_probs(prompts, replies),
            model.mean_logits(prompts, "YES"),
        ]
    )
