"""Loading an OpenCLIP model from a tag, a file, a folder or the Hub."""

from collections.abc import Iterator
from typing import Any

import open_clip

from pytest_vlmcomp.errors import unknown_name
from pytest_vlmcomp.models import open_clip_sources as sources
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.contrastive.embedder import Embedder
from pytest_vlmcomp.models.contrastive.open_clip_encoder import open_clip_encoder
from pytest_vlmcomp.models.cpu_kernels import fuse_in_place
from pytest_vlmcomp.models.quantizing import quantize_in_place
from pytest_vlmcomp.models.spec import ModelSpec, Runtime
from pytest_vlmcomp.models.spec_text import LOCAL_DIR, TAG_OPTION
from pytest_vlmcomp.models.vocabulary import require_vocabulary

_PRECISIONS = {"float32": "fp32", "bfloat16": "pure_bf16", "float16": "pure_fp16"}
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")


def load_open_clip(spec: ModelSpec, runtime: Runtime) -> Embedder:
    for key in spec.processor_options.keys() - {*_PREPROCESSING, TAG_OPTION}:
        raise unknown_name("OpenCLIP processor option", key, [*_PREPROCESSING, TAG_OPTION])
    source = sources.source_of(spec)
    # Files are fetched here, not by OpenCLIP, so that they are those of the fingerprinted commit.
    weights = sources.weight_file(source)
    name = source.architecture or f"{LOCAL_DIR}{weights.parent}"
    preprocessing = {**source.tag, **spec.processor_options}
    model, _, transform = open_clip.create_model_and_transforms(
        name,
        pretrained=str(weights) if source.architecture else None,
        precision=_PRECISIONS[runtime.dtype],
        device=runtime.device,
        require_pretrained=True,
        **{
            # Left to itself, OpenCLIP only warns and runs the wrong activation.
            "force_quick_gelu": source.tag.get("quick_gelu", False),
            **{f"image_{key}": preprocessing.get(key) for key in _PREPROCESSING},
            **spec.load_options,
        },
    )
    model.eval().requires_grad_(False)
    if spec.quantize:
        quantize_in_place(model)
    fuse_in_place(model)
    tokenizer = _tokenizer(name, source, spec.load_options.get("force_context_length"))
    require_vocabulary(tokenizer, spec.source)
    return Embedder(open_clip_encoder(model, transform, tokenizer), list(_notes(spec, source)))


def _tokenizer(name: str, source: sources.Source, context_length: int | None) -> Any:
    config, elsewhere = sources.text_config(source), sources.tokenizer_of(source)
    if elsewhere is None or config.get("tokenizer_type") == "tiktoken":
        for key in config.keys() & {"tiktoken_bpe_path", "tiktoken_config_path"}:
            if isinstance(source.checkpoint, Checkpoint) and config[key]:
                source.checkpoint.file(config[key])
        return open_clip.get_tokenizer(name, context_length)
    return open_clip.tokenizer.HFTokenizer(
        elsewhere.location,
        context_length or config.get("context_length", open_clip.tokenizer.DEFAULT_CONTEXT_LENGTH),
        tokenizer_mode=config.get("tokenizer_mode"),
        **{
            **config.get("tokenizer_kwargs", {}),
            "revision": elsewhere.commit,
            "trust_remote_code": False,
        },
    )


def _notes(spec: ModelSpec, source: sources.Source) -> Iterator[str]:
    """A bare file does not say how it was trained, and a wrong guess gives plausible scores."""
    if source.architecture is None or source.tag or spec.processor_options:
        return
    usual = [list(open_clip.OPENAI_DATASET_MEAN), "shortest", "-quickgelu" in source.architecture]
    unusual = [
        name
        for name, tag in sources.tags_of(source.architecture).items()
        if [tag.get("mean"), tag.get("resize_mode"), tag.get("quick_gelu", False)] != usual
    ]
    if unusual:
        yield (
            "This checkpoint file runs with OpenCLIP's default preprocessing and activation. If it "
            f"was tuned from {', '.join(unusual)}, name that tag as `{TAG_OPTION}` in a preset's "
            "`processor_options`."
        )
