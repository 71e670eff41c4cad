"""Loading a model as the plugin does, rows to score, and each library's own way to score them."""

import numpy as np
from PIL import Image

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.loading import identify, load_model
from pytest_vlmcomp.models.presets import resolve_specs
from pytest_vlmcomp.scoring.cosine import score_cosine

CAPTIONS = (
    ("a red cube left of a dog", "a red dog left of a cube"),
    ("a cat", "a cat on a mat"),
    ("two birds over the old bridge", "it"),
)


def spec_of(text, presets=None, *, trust_remote_code=False):
    files = [presets] if presets else []
    (spec,) = resolve_specs([str(text)], files, base_url=None, trust_remote_code=trust_remote_code)
    return spec


def loaded(text, presets=None, *, device="cpu", dtype="float32", trust_remote_code=False):
    spec = spec_of(text, presets, trust_remote_code=trust_remote_code)
    runtime = choose_runtime(spec, device, dtype)
    return load_model(spec, runtime, identify(spec, runtime))


def identity(text, presets=None, *, dtype="float32", trust_remote_code=False):
    spec = spec_of(text, presets, trust_remote_code=trust_remote_code)
    return identify(spec, choose_runtime(spec, "cpu", dtype))


def noise_rows(folder, images=3, captions=CAPTIONS):
    """Every pair of captions on every image."""
    rows = []
    for index in range(images):
        path = folder / f"{index}.png"
        shape = (40 + 10 * (index % 3), 60 - 15 * (index % 2), 3)
        Image.fromarray(np.random.default_rng(index).integers(0, 256, shape, np.uint8)).save(path)
        picture = Picture(path.name, str(path))
        rows += [
            Example("noise", "all", f"{index}-{place}", (picture,), pair)
            for place, pair in enumerate(captions)
        ]
    return rows


def cosines(model, rows):
    return np.array([score.matrix[0] for score in score_cosine(model, rows)])


def transformers_cosines(folder, rows, model=None):
    """One forward pass a row, as the model cards show."""
    import torch
    import transformers

    model = model or transformers.AutoModel.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    length = model.config.text_config.max_position_embeddings
    found = []
    for row in rows:
        text = processor.tokenizer(
            list(row.captions),
            padding="max_length",
            padding_side="right",
            max_length=length,
            truncation=True,
        )
        inputs = dict(processor.image_processor(row.images[0].open(), return_tensors="pt"))
        inputs["input_ids"] = torch.tensor(text["input_ids"])
        if "siglip" not in model.config.model_type:  # SigLIP's own tokenizer gives no mask.
            inputs["attention_mask"] = torch.tensor(text["attention_mask"])
        with torch.no_grad():
            output = model(**inputs)
        found.append((output.image_embeds @ output.text_embeds.T)[0].tolist())
    return np.array(found)


def open_clip_cosines(model, transform, tokenizer, rows):
    """One forward pass a row, as OpenCLIP's README shows."""
    import torch

    found = []
    for row in rows:
        with torch.no_grad():
            image = model.encode_image(transform(row.images[0].open())[None], normalize=True)
            text = model.encode_text(tokenizer(list(row.captions)), normalize=True)
        found.append((image @ text.T)[0].tolist())
    return np.array(found)
