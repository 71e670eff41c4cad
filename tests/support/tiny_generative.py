"""Tiny random checkpoints of real architectures, with processors, built offline.

Each builder saves one to a folder. The chat templates write what the real ones write.
"""

import string
from pathlib import Path

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CORPUS = [
    "USER: ASSISTANT: User: Assistant: user assistant model system",
    "A B Yes No YES yes no A B Yes No YES",
    "Does this figure show the image? Please answer yes or no.",
    "Given this image and two candidate captions (A and B), which caption is the better"
    " description of the given image? Clearly state your final answer only in a single character,"
    " either A or B. The correct caption is: Similarly, choose. Think step-by-step and analyze",
    "a red green blue yellow circle square triangle to the left right of above below on dog cat",
]
WORD_STARTS = [word for text in CORPUS for word in text.split()]

LLAVA_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role.upper() + ': ' }}"
    "{% for part in turn.content if part.type == 'image' %}{{ '<image>\n' }}{% endfor %}"
    "{% for part in turn.content if part.type == 'text' %}{{ part.text + ' ' }}{% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
ONEVISION_TEMPLATE = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + ' ' }}"
    "{% for part in turn.content if part.type == 'image' %}<image>{% endfor %}"
    "{% for part in turn.content if part.type == 'text' %}{{ '\n' + part.text }}{% endfor %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
IDEFICS_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role.capitalize() }}"
    "{{ ':' if turn.content[0].type == 'image' else ': ' }}"
    "{% for part in turn.content %}{{ part.text if part.type == 'text' else '<image>' }}"
    "{% endfor %}{{ '<end_of_utterance>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
QWEN_TEMPLATE = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\n' }}"
    "{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
THINKING_TEMPLATE = QWEN_TEMPLATE + (
    "{% if add_generation_prompt %}{{ '<think>\n' }}"
    "{% if enable_thinking is false %}{{ '\n</think>\n\n' }}{% endif %}{% endif %}"
)
GEMMA_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ '<start_of_turn>' + turn.role.replace('assistant', 'model') + '\n' }}"
    "{% for part in turn.content %}"
    "{{ part.text.strip() if part.type == 'text' else '<start_of_image>' }}"
    "{% endfor %}{{ '<end_of_turn>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"
)
GEMMA4_TEMPLATE = (
    GEMMA_TEMPLATE.replace("<start_of_turn>", "<|turn>")
    .replace("<end_of_turn>", "<turn|>")
    .replace("<start_of_image>", "<|image|>")
)
EMPTY_THOUGHT = (
    "{% if add_generation_prompt and not enable_thinking %}"
    "{{ '<|channel>thought\n<channel|>' }}{% endif %}"
)
MISTRAL_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}{{ '[INST]' if turn.role != 'assistant' }}"
    "{% for part in turn.content %}{{ part.text if part.type == 'text' else '[IMG]' }}{% endfor %}"
    "{{ eos_token if turn.role == 'assistant' else '[/INST]' }}{% endfor %}"
)
GLM_TEMPLATE = (
    "[gMASK]<sop>{% for turn in messages %}{{ '<|' + turn.role + '|>\n' }}"
    "{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|begin_of_image|><|image|><|end_of_image|>' }}"
    "{% endfor %}{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}"
)
QWEN_IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"

VISION = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
QWEN_VISION = {
    "depth": 2,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 32,
}


def tiny_llava(folder, seed=0, context=4096, **text) -> Path:
    tokenizer = llama_style_tokenizer()
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**VISION),
        text_config=tf.LlamaConfig(**_text(tokenizer, context) | text),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_seq_length=16,
    )
    return _save(folder, seed, config, llava_processor(tf.LlavaProcessor, images, tokenizer, 8))


def tiny_llava_next(folder, seed=0, context=4096) -> Path:
    """With a Mistral language model, whose window is shorter than a prompt."""
    tokenizer = llama_style_tokenizer()
    grids = [[32, 64], [64, 32], [64, 64]]
    images = tf.LlavaNextImageProcessor(
        size={"shortest_edge": 32}, crop_size=32, image_grid_pinpoints=grids
    )
    config = tf.LlavaNextConfig(
        vision_config=tf.CLIPVisionConfig(**VISION),
        text_config=tf.MistralConfig(**_text(tokenizer, context), sliding_window=150),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_grid_pinpoints=grids,
    )
    return _save(folder, seed, config, llava_processor(tf.LlavaNextProcessor, images, tokenizer, 8))


def tiny_onevision(folder, seed=0, context=4096) -> Path:
    """LLaVA-OneVision cuts a picture into tiles only when its prompt has no other."""
    tokenizer = _byte_level_tokenizer(
        ["<|im_start|>", "<image>", "<video>"], eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    sizing = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]]}
    processor = tf.LlavaOnevisionProcessor(
        tf.LlavaOnevisionImageProcessor(size={"height": 32, "width": 32}, **sizing),
        tokenizer,
        tf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=ONEVISION_TEMPLATE,
    )
    config = tf.LlavaOnevisionConfig(
        vision_config=tf.SiglipVisionConfig(**VISION, vision_use_head=False),
        text_config=tf.Qwen2Config(**_text(tokenizer, context)),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        **sizing,
    )
    return _save(folder, seed, config, processor)


def tiny_idefics3(folder, seed=0, context=4096) -> Path:
    """SmolVLM's architecture, with image splitting on."""
    return _tiled(folder, seed, context, "Idefics3")


def tiny_smolvlm2(folder, seed=0, context=4096) -> Path:
    return _tiled(folder, seed, context, "SmolVLM", tf.SmolVLMVideoProcessor())


def _tiled(folder, seed, context, family, *videos):
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    controls = ["<image>", "<fake_token_around_image>", "<global-img>", *tiles]
    tokenizer = _byte_level_tokenizer(
        controls, bos_token="<|im_start|>", eos_token="<end_of_utterance>", pad_token="<pad>"
    )
    images = getattr(tf, f"{family}ImageProcessor")(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = getattr(tf, f"{family}Processor")(
        images, tokenizer, *videos, image_seq_len=4, chat_template=IDEFICS_TEMPLATE
    )
    config = getattr(tf, f"{family}Config")(
        vision_config=VISION,
        text_config=tf.LlamaConfig(**_text(tokenizer, context)),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    return _save(folder, seed, config, processor)


def tiny_idefics2(folder, seed=0, context=4096) -> Path:
    """Idefics2 pads each picture to the largest beside it."""
    controls = ["<image>", "<fake_token_around_image>"]
    tokenizer = _byte_level_tokenizer(
        controls, bos_token="<|im_start|>", eos_token="<end_of_utterance>", pad_token="<pad>"
    )
    images = tf.Idefics2ImageProcessor(size={"shortest_edge": 14, "longest_edge": 30})
    # With the space that the processor would put after a picture.
    template = IDEFICS_TEMPLATE.replace("'<image>'", "'<image> '")
    processor = tf.Idefics2Processor(images, tokenizer, image_seq_len=4, chat_template=template)
    heads = {"resampler_n_heads": 2, "resampler_head_dim": 8, "num_key_value_heads": 2}
    config = tf.Idefics2Config(
        vision_config=VISION,
        perceiver_config={"hidden_size": 32, "resampler_n_latents": 4, **heads},
        text_config=tf.LlamaConfig(**_text(tokenizer, context)),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    return _save(folder, seed, config, processor)


def tiny_qwen(folder, seed=0, context=4096) -> Path:
    """Qwen2.5-VL: positions on three axes, and as many tokens as a picture's shape needs."""
    vision = {"fullatt_block_indexes": [1]}
    return _qwen(folder, seed, context, tf.Qwen2_5_VLConfig, tf.Qwen2_5_VLProcessor, vision)


def tiny_qwen2(folder, seed=0, context=4096) -> Path:
    vision = {"embed_dim": 16, "hidden_size": 32}
    return _qwen(folder, seed, context, tf.Qwen2VLConfig, tf.Qwen2VLProcessor, vision)


def tiny_qwen3(folder, seed=0, context=4096) -> Path:
    """Qwen3-VL adds picture features to its early layers."""
    vision = {"deepstack_visual_indexes": [0], "patch_size": 14, "num_position_embeddings": 16}
    return _qwen(folder, seed, context, tf.Qwen3VLConfig, tf.Qwen3VLProcessor, vision, head_dim=8)


def tiny_qwen3_5(folder, seed=0, context=4096) -> Path:
    """Qwen3.5: most layers have linear attention, and the template opens a block of reasoning."""
    text = {
        "head_dim": 32,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    }
    vision = {"patch_size": 14, "num_position_embeddings": 16}
    classes = tf.Qwen3_5Config, tf.Qwen3VLProcessor
    return _qwen(folder, seed, context, *classes, vision, THINKING_TEMPLATE, **text)


def _qwen(folder, seed, context, config_class, processor_class, vision, chat=QWEN_TEMPLATE, **text):
    names = {
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
    }
    tokenizer = _byte_level_tokenizer(
        ["<|im_start|>", *names.values()], eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    images = tf.Qwen2VLImageProcessor(size={"shortest_edge": 56 * 56, "longest_edge": 140 * 140})
    processor = processor_class(images, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=chat)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = config_class(
        vision_config=QWEN_VISION | vision,
        text_config={**_text(tokenizer, context), "rope_parameters": rope, **text},
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )
    return _save(folder, seed, config, processor)


def tiny_mllama(folder, seed=0, context=4096) -> Path:
    """Llama 3.2 Vision reads pictures by cross-attention, under a mask with a row per token."""
    tokenizer = _byte_level_tokenizer(
        ["<|im_start|>", "<|image|>", "<|python_tag|>"],
        bos_token="<|begin_of_text|>",
        eos_token="<|im_end|>",
        pad_token="<pad>",
    )
    template = QWEN_TEMPLATE.replace(QWEN_IMAGE, "<|image|>")
    images = tf.MllamaImageProcessor(size={"height": 32, "width": 32})
    processor = tf.MllamaProcessor(images, tokenizer, chat_template="{{ bos_token }}" + template)
    config = tf.MllamaConfig(
        vision_config={
            **VISION,
            "attention_heads": 2,
            "num_global_layers": 1,
            "intermediate_layers_indices": [0],
            "vision_output_dim": 32,
        },
        text_config={**_text(tokenizer, context), "cross_attention_layers": [1]},
        image_token_index=tokenizer.convert_tokens_to_ids("<|image|>"),
    )
    return _save(folder, seed, config, processor)


def tiny_gemma3(folder, seed=0, context=4096) -> Path:
    """Gemma 3: a sliding window, two-way attention in a picture, and a template with its BOS."""
    names = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = _byte_level_tokenizer(
        ["<start_of_turn>", *names.values()],
        starts_with="<bos>",
        bos_token="<bos>",
        eos_token="<end_of_turn>",
        pad_token="<pad>",
        extra_special_tokens=names,
    )
    # As in Gemma's vocabulary, so that a picture's line breaks merge with the prompt's.
    tokenizer.add_tokens(["\n\n", "\n\n\n"])
    images = tf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = tf.Gemma3Processor(
        images, tokenizer, chat_template=GEMMA_TEMPLATE, image_seq_length=4
    )
    config = tf.Gemma3Config(
        vision_config=VISION,
        text_config={
            **_text(tokenizer, context),
            "head_dim": 8,
            "query_pre_attn_scalar": 8,
            "sliding_window": 24,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        mm_tokens_per_image=4,
        tie_word_embeddings=False,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(x) for name, x in names.items()},
    )
    return _save(folder, seed, config, processor)


def tiny_gemma4(folder, seed=0, context=4096) -> Path:
    """Gemma 4's small models: embeddings for each layer, and layers that reuse earlier keys."""
    text = {"hidden_size_per_layer_input": 8, "num_kv_shared_layers": 2}
    return _gemma4(folder, seed, context, GEMMA4_TEMPLATE, text)


def tiny_gemma4_large(folder, seed=0, context=4096) -> Path:
    """Its large ones: experts, and attention both ways in a picture, in sliding layers alone."""
    text = {
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 2,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
    }
    return _gemma4(folder, seed, context, GEMMA4_TEMPLATE + EMPTY_THOUGHT, text)


def _gemma4(folder, seed, context, chat, text):
    names = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    sound = {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokenizer = _byte_level_tokenizer(
        ["<|turn>", "<|channel>", "<channel|>", "<|video|>", *names.values(), *sound.values()],
        bos_token="<bos>",
        eos_token="<turn|>",
        pad_token="<pad>",
        extra_special_tokens=names | sound,
    )
    patches = {"patch_size": 4, "pooling_kernel_size": 2}
    processor = tf.Gemma4Processor(
        tf.Gemma4AudioFeatureExtractor(),
        tf.Gemma4ImageProcessor(max_soft_tokens=70, **patches),
        tokenizer,
        tf.Gemma4VideoProcessor(),
        chat_template=chat,
    )
    heads = {"num_key_value_heads": 2, "head_dim": 8}
    config = tf.Gemma4Config(
        vision_config=VISION | patches | heads | {"position_embedding_size": 64},
        text_config={
            **_text(tokenizer, context),
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "sliding_window": 96,
            "head_dim": 8,
            "global_head_dim": 16,
            "vocab_size_per_layer_input": len(tokenizer),
            "final_logit_softcapping": 3.0,
            **text,
        },
        tie_word_embeddings=False,
        audio_token_id=tokenizer.audio_token_id,
        video_token_id=processor.video_token_id,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(x) for name, x in names.items()},
    )
    return _save(folder, seed, config, processor)


def _tame_gemma4(model, config):
    # With weights of 1, its many norms would magnify 16-bit rounding far beyond other families'.
    for name, weight in model.named_parameters():
        if "norm" in name and ("post_" in name or "q_norm" in name):
            weight.fill_(0.3)
    # A trained model never generates a placeholder, which `generate` would read as padding.
    model.lm_head.weight[[config.image_token_id, config.video_token_id, config.audio_token_id]] = 0


def tiny_internvl(folder, seed=0, context=4096) -> Path:
    names = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
        "video_token": "<video>",
    }
    tokenizer = _byte_level_tokenizer(
        ["<|im_start|>", *names.values()],
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        extra_special_tokens=names,
    )
    processor = tf.InternVLProcessor(
        tf.GotOcr2ImageProcessor(size={"height": 32, "width": 32}, max_patches=4),
        tokenizer,
        tf.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=QWEN_TEMPLATE.replace(QWEN_IMAGE, "<IMG_CONTEXT>\n"),
    )
    config = tf.InternVLConfig(
        vision_config=VISION,
        text_config=tf.Qwen2Config(**_text(tokenizer, context)),
        image_token_id=tokenizer.convert_tokens_to_ids("<IMG_CONTEXT>"),
    )
    return _save(folder, seed, config, processor)


def tiny_pixtral(folder, seed=0, context=4096) -> Path:
    """A word stands after each row of a picture's tokens."""
    features = {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
    return _pixtral(folder, seed, context, tf.LlavaConfig, 1, **features)


def tiny_mistral3(folder, seed=0, context=4096) -> Path:
    return _pixtral(folder, seed, context, tf.Mistral3Config, 2)


def _pixtral(folder, seed, context, config_class, merge, **settings):
    controls = ["[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"]
    tokenizer = _byte_level_tokenizer(
        controls, starts_with="<s>", bos_token="<s>", eos_token="</s>", pad_token="<pad>"
    )
    images = tf.PixtralImageProcessor(size={"longest_edge": 32}, patch_size=8)
    processor = tf.PixtralProcessor(images, tokenizer, 8, merge, chat_template=MISTRAL_TEMPLATE)
    config = config_class(
        vision_config=tf.PixtralVisionConfig(**VISION),
        text_config=tf.MistralConfig(**_text(tokenizer, context), sliding_window=None),
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        tie_word_embeddings=False,
        **settings,
    )
    return _save(folder, seed, config, processor)


def tiny_glm4v(folder, seed=0, context=4096) -> Path:
    names = {
        "image_token_id": "<|image|>",
        "video_token_id": "<|video|>",
        "image_start_token_id": "<|begin_of_image|>",
        "image_end_token_id": "<|end_of_image|>",
        "video_start_token_id": "<|begin_of_video|>",
        "video_end_token_id": "<|end_of_video|>",
    }
    controls = ["[gMASK]", "<sop>", "<|system|>", "<|assistant|>", *names.values()]
    tokenizer = _byte_level_tokenizer(controls, eos_token="<|user|>", pad_token="<|endoftext|>")
    images = tf.Glm4vImageProcessor(size={"shortest_edge": 56 * 56, "longest_edge": 160 * 160})
    processor = tf.Glm4vProcessor(images, tokenizer, tf.Glm4vVideoProcessor(), GLM_TEMPLATE)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = tf.Glm4vConfig(
        vision_config=QWEN_VISION,
        text_config={**_text(tokenizer, context), "rope_parameters": rope},
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )
    return _save(folder, seed, config, processor)


BUILDERS = {
    "llava": tiny_llava,
    "llava_next": tiny_llava_next,
    "onevision": tiny_onevision,
    "idefics3": tiny_idefics3,
    "smolvlm2": tiny_smolvlm2,
    "qwen2": tiny_qwen2,
    "qwen": tiny_qwen,
    "qwen3": tiny_qwen3,
    "qwen3_5": tiny_qwen3_5,
    "gemma3": tiny_gemma3,
    "gemma4": tiny_gemma4,
    "gemma4_large": tiny_gemma4_large,
    "internvl": tiny_internvl,
    "pixtral": tiny_pixtral,
    "mistral3": tiny_mistral3,
    "glm4v": tiny_glm4v,
}


def load(folder, **options):
    model = tf.AutoModelForImageTextToText.from_pretrained(folder, **options)
    return model, tf.AutoProcessor.from_pretrained(folder)


def llava_processor(kind, images, tokenizer, patch_size):
    return kind(
        images,
        tokenizer,
        patch_size=patch_size,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=LLAVA_TEMPLATE,
    )


def llama_style_tokenizer(corpus=CORPUS):
    """Like SentencePiece: a space belongs to the word after it, and a text starts with `<s>`."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
    tokens = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    alphabet = list(string.ascii_letters + string.digits + string.punctuation + "\n")
    return _train(tokenizer, corpus, alphabet, ["<image>"], "<s>", tokens)


def _byte_level_tokenizer(controls, starts_with=None, **tokens):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return _train(tokenizer, CORPUS + WORD_STARTS, alphabet, controls, starts_with, tokens)


def _train(tokenizer, corpus, alphabet, controls, starts_with, tokens):
    named = [token for token in tokens.values() if isinstance(token, str)]
    trainer = trainers.BpeTrainer(
        special_tokens=named + controls, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    if starts_with:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{starts_with} $A",
            special_tokens=[(starts_with, tokenizer.token_to_id(starts_with))],
        )
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_input_names=["input_ids", "attention_mask"], **tokens
    )


def _text(tokenizer, context):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": context,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def _save(folder, seed, config, processor):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = tf.AutoModelForImageTextToText.from_config(config)
        # The usual small weights make attention uniform, which would hide a wrong position.
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):  # Or a carried state would fade within a few tokens.
                weight.fill_(-5)
            elif weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif weight.numel() == 1:  # A gate, which starts shut.
                weight.fill_(1)
        if config.model_type == "gemma4":
            _tame_gemma4(model, config)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return Path(folder)
