"""Loading a checkpoint's processor. Every part that the checkpoint has wins over a borrowed one."""

import inspect
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import AutoConfig, AutoImageProcessor, AutoProcessor, AutoTokenizer

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.models.backends.hf import files
from pytest_vlmcomp.models.backends.hf.files import from_pretrained
from pytest_vlmcomp.models.checkpoints import Checkpoint, require_vocabulary
from pytest_vlmcomp.models.spec import ModelSpec


def load_processor(spec: ModelSpec) -> Any:
    source, replaced = files.processor_of(spec), files.replaced_parts(spec)
    processor = from_pretrained(AutoProcessor, source, spec, **spec.processor_options)
    if not (hasattr(processor, "tokenizer") and hasattr(processor, "image_processor")):
        raise UsageError(f"{source.location} has no processor for both images and text.")
    _refuse_unknown_options(processor, spec)
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if replaced:
        processor = _with_own_parts(processor, spec, replaced)
    tokenizer = replaced.get("tokenizer", source)
    require_vocabulary(processor.tokenizer, tokenizer.location)
    is_borrowed = spec.original and source not in files.checkpoints_of(spec)
    if is_borrowed and source.file("config.json") and not _has_vocabulary(replaced):
        _require_same_vocabulary_size(spec, source)
    return processor


def _refuse_unknown_options(processor: Any, spec: ModelSpec) -> None:
    """transformers silently ignores an option that it does not know."""
    declared = getattr(processor.image_processor, "valid_kwargs", object)
    known = {"backend", "use_fast", *inspect.get_annotations(declared)}
    for part in (processor, processor.image_processor, processor.tokenizer):
        known.update(name for name in dir(part) if not name.startswith("_"))
    for key in spec.processor_options.keys() - known:
        raise unknown_name("processor option", key, known)


def _with_own_parts(borrowed: Any, spec: ModelSpec, replaced: dict[str, Checkpoint]) -> Any:
    """Build the processor anew, because it works out token ids and sizes from its parts."""
    kind, options = type(borrowed), spec.processor_options

    def settings_of(checkpoint: Checkpoint) -> dict[str, Any]:
        return dict(kind.get_processor_dict(checkpoint.location, revision=checkpoint.commit)[0])

    parts = {name: getattr(borrowed, name) for name in kind.get_attributes()}
    if own := replaced.get("image_processor"):
        parts["image_processor"] = from_pretrained(AutoImageProcessor, own, spec, **options)
    if "tokenizer" in replaced:
        parts["tokenizer"] = _own_tokenizer(borrowed.tokenizer, spec, replaced)
    settings = settings_of(files.processor_of(spec))
    if own := replaced.get("processor_settings"):
        settings |= settings_of(own)
    accepted = inspect.signature(kind).parameters
    settings = {name: value for name, value in {**settings, **options}.items() if name in accepted}
    processor = kind(**settings | parts)

    template = None
    if own := replaced.get("chat_template"):
        template = settings_of(own).get("chat_template") or processor.tokenizer.chat_template
    # A tokenizer that is saved unchanged repeats its base's template, which may be for text only.
    if template in (None, borrowed.tokenizer.chat_template):
        template = borrowed.chat_template
    processor.chat_template = options.get("chat_template", template)
    return processor


def _has_vocabulary(replaced: dict[str, Checkpoint]) -> bool:
    return "tokenizer" in replaced and bool(replaced["tokenizer"].first(files.VOCABULARY_FILES))


def _own_tokenizer(borrowed: Any, spec: ModelSpec, replaced: dict[str, Checkpoint]) -> Any:
    own, options = replaced["tokenizer"], spec.processor_options
    settings = own.read_json("tokenizer_config.json")
    if _has_vocabulary(replaced):
        return from_pretrained(AutoTokenizer if settings else type(borrowed), own, spec, **options)
    with TemporaryDirectory() as folder:  # The checkpoint's settings, with the borrowed words.
        borrowed.save_pretrained(folder, save_jinja_files=False)
        file = Path(folder, "tokenizer_config.json")
        file.write_text(json.dumps(json.loads(file.read_bytes()) | (settings or {})))
        return from_pretrained(type(borrowed), Checkpoint(folder), spec, **options)


def _require_same_vocabulary_size(spec: ModelSpec, lender: Checkpoint) -> None:
    own, lent = (
        getattr(from_pretrained(AutoConfig, part, spec).get_text_config(), "vocab_size", None)
        for part in (files.weights_of(spec), lender)
    )
    if own != lent:
        raise UsageError(
            f"{spec.source} has {own} words but no tokenizer, and {lender} has {lent}. "
            "Save its own there with `tokenizer.save_pretrained`."
        )
