"""Tiny contrastive checkpoints with random weights, built without the network."""

import json
import string
from pathlib import Path

CONTEXT = 77
_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
_VISION = {**_TOWER, "image_size": 32, "patch_size": 8}


def tiny_clip(folder, seed=0) -> Path:
    """A transformers CLIP that reads one character a token, in either case."""
    import transformers as tf

    letters = string.ascii_lowercase + string.digits + string.punctuation
    words = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = tf.CLIPTokenizer(vocab={word: i for i, word in enumerate(words)}, merges=[])
    text = {
        **_text(tokenizer, CONTEXT),
        "bos_token_id": tokenizer.bos_token_id,
    }
    config = tf.CLIPConfig(text_config=text, vision_config=_VISION, projection_dim=16)
    pictures = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return _save(folder, seed, tf.CLIPModel, config, tf.CLIPProcessor(pictures, tokenizer))


def tiny_siglip(folder, seed=0) -> Path:
    import transformers as tf

    tokenizer = _character_tokenizer()
    config = tf.SiglipConfig(text_config=_text(tokenizer, 64), vision_config=_VISION)
    pictures = tf.SiglipImageProcessor(size={"height": 32, "width": 32})
    return _save(folder, seed, tf.SiglipModel, config, tf.SiglipProcessor(pictures, tokenizer))


def tiny_siglip2(folder, seed=0) -> Path:
    """The NaFlex variant, which keeps a picture's aspect ratio."""
    import transformers as tf

    tokenizer = _character_tokenizer()
    vision = {**_TOWER, "num_patches": 16, "patch_size": 8}
    config = tf.Siglip2Config(text_config=_text(tokenizer, 64), vision_config=vision)
    pictures = tf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    return _save(folder, seed, tf.Siglip2Model, config, tf.Siglip2Processor(pictures, tokenizer))


def tiny_dual_encoder(folder, seed=0) -> Path:
    """A ViT beside a BERT, whose weights are large enough for its padding to matter."""
    import transformers as tf

    tokenizer = _character_tokenizer()
    config = tf.VisionTextDualEncoderConfig.from_vision_text_configs(
        tf.ViTConfig(**_VISION),
        tf.BertConfig(**_text(tokenizer, 64), initializer_range=0.3),
        projection_dim=16,
    )
    pictures = tf.ViTImageProcessor(size={"height": 32, "width": 32})
    processor = tf.VisionTextDualEncoderProcessor(pictures, tokenizer)
    return _save(folder, seed, tf.VisionTextDualEncoderModel, config, processor)


def tiny_open_clip(folder, seed=0, *, text=None, vision=None, **model) -> Path:
    """A folder for `open_clip:local-dir:`. The keywords change its config."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "embed_dim": 16,
        "vision_cfg": {
            "image_size": 32,
            "patch_size": 8,
            "width": 32,
            "head_width": 16,
            "layers": 2,
        }
        | (vision or {}),
        "text_cfg": {"context_length": 24, "width": 32, "heads": 2, "layers": 2} | (text or {}),
        **model,
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        weights = open_clip.create_model(f"local-dir:{folder}", load_weights=False).state_dict()
    save_file(
        {k: v.contiguous() for k, v in weights.items()}, folder / "open_clip_model.safetensors"
    )
    return folder


def _character_tokenizer():
    import tokenizers
    import transformers

    words = ["<unk>", "</s>", *string.ascii_letters, *string.digits, *string.punctuation, " "]
    core = tokenizers.Tokenizer(
        tokenizers.models.BPE({word: i for i, word in enumerate(words)}, [], unk_token="<unk>")
    )
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", pad_token="</s>", unk_token="<unk>"
    )


def _text(tokenizer, length):
    return {
        **_TOWER,
        "vocab_size": len(tokenizer),
        "max_position_embeddings": length,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def _save(folder, seed, model_class, config, processor):
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model_class(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return Path(folder)
