"""The small models that read text alone. Their answers are cached, so a killed run resumes.

The rest of a batch changes a score in the last digits, so the cache keeps whole calls: a resumed
run then gives the same table as an unbroken one.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.files.memo import memo_file, remembered

T = TypeVar("T")
Pair = tuple[str, str]
Ids = tuple[int, ...]

MASKED = "distilbert/distilroberta-base"
CAUSAL = "HuggingFaceTB/SmolLM2-135M"
OUTSIDE = "openai-community/gpt2"
"""Takes no part in choosing rows, so its blind score is not at chance by construction."""
ENTAILMENT = "cross-encoder/nli-MiniLM2-L6-H768"
_SOURCES = {
    MASKED: ("AutoModelForMaskedLM", "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b"),
    CAUSAL: ("AutoModelForCausalLM", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"),
    OUTSIDE: ("AutoModelForCausalLM", "607a30d783dfa663caf39e06633721c8d4cfcd7e"),
    ENTAILMENT: ("AutoModelForSequenceClassification", "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d"),
}
_FILLERS = 100
_BATCH, _TREE_TOKENS = 16, 256


def fillers(blanks: Sequence[Pair]) -> list[list[str]]:
    """The likeliest words between each two texts, best first."""
    return _ask(MASKED, _fillers, blanks)


def leads(pairs: Sequence[Pair], name: str = CAUSAL) -> list[float]:
    """How much likelier the first text is than the second, in nats."""
    texts = sorted({text for pair in pairs for text in pair})
    log_probs = dict(zip(texts, _ask(name, _log_probs, texts), strict=True))
    return [log_probs[first] - log_probs[second] for first, second in pairs]


def inferences(pairs: Sequence[Pair]) -> list[dict[str, float]]:
    """The chances of `entailment`, `neutral` and `contradiction`, given the first text."""
    return _ask(ENTAILMENT, _inferences, pairs)


def _ask(name: str, compute: Callable[..., list[T]], texts: Sequence[object]) -> list[T]:
    """Loads the model only if the cache lacks the answer."""
    file = memo_file(_SOURCES[name], compute.__name__, texts)
    return list(remembered(file, lambda: compute(*_load(name), texts))) if texts else []


@cache
def _load(name: str) -> tuple[Any, Any]:
    # Importing torchao, as transformers does when it is installed, logs warnings here.
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
    import transformers

    auto_class, revision = _SOURCES[name]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
        model = getattr(transformers, auto_class).from_pretrained(
            name, revision=revision, dtype="float32"
        )
    except OSError as error:
        raise DataUnavailable(
            f"Could not get {name} from the Hugging Face Hub. The first run needs the network "
            f"and 1.5 GB of disk. {str(error).splitlines()[0]}"
        ) from error
    return model.requires_grad_(False), tokenizer


def _batches(sequences: Iterable[Ids], pad: int) -> Iterator[tuple[list[Ids], Any, Any]]:
    """The distinct sequences, with their tokens and attention mask."""
    import torch

    ordered = sorted(set(sequences), key=lambda ids: (len(ids), ids))
    for start in range(0, len(ordered), _BATCH):
        batch = ordered[start : start + _BATCH]
        tokens = torch.tensor([[*ids] + [pad] * (len(batch[-1]) - len(ids)) for ids in batch])
        yield batch, tokens, torch.arange(len(batch[-1])) < torch.tensor([[len(i)] for i in batch])


def _encode(tokenizer: Any, *texts: str) -> Ids:
    # A caption's own `<mask>` is text.
    return tuple(tokenizer(*texts, split_special_tokens=True, truncation=True)["input_ids"])


def _fillers(model: Any, tokenizer: Any, blanks: Sequence[Pair]) -> list[list[str]]:
    masked = []
    for before, after in blanks:
        # The leading space makes a first word the same token as any other.
        head, tail = _encode(tokenizer, f" {before}".rstrip()), _encode(tokenizer, after)
        masked.append((*head[:-1], tokenizer.mask_token_id, *tail[1:]))
    words = {}
    for batch, tokens, attended in _batches(masked, tokenizer.pad_token_id):
        states = model.base_model(tokens, attention_mask=attended).last_hidden_state
        logits = model.lm_head(states[tokens == tokenizer.mask_token_id])
        for ids, best in zip(batch, logits.topk(_FILLERS).indices.tolist(), strict=True):
            found = tokenizer.convert_ids_to_tokens(best)
            words[ids] = [token[1:] for token in found if re.fullmatch("\u0120[a-z]{3,}", token)]
    return [words[ids] for ids in masked]


def _log_probs(model: Any, tokenizer: Any, captions: Sequence[str]) -> list[float]:
    """Captions are fed as a tree of their beginnings, so what they share is computed once."""
    import torch

    sequences = [(tokenizer.bos_token_id, *_encode(tokenizer, text)) for text in captions]
    totals: dict[Ids, float] = {}
    pending = sorted(set(sequences), reverse=True)
    while pending:
        nodes: dict[Ids, int] = {}
        paths = {}
        while pending and len(nodes) < _TREE_TOKENS:
            ids = pending.pop()
            paths[ids] = [nodes.setdefault(ids[:end], len(nodes)) for end in range(1, len(ids))]
        mask = torch.full((len(nodes), len(nodes)), -torch.inf)
        for path in paths.values():
            for depth, node in enumerate(path):
                mask[node, path[: depth + 1]] = 0
        logits = model(
            torch.tensor([[beginning[-1] for beginning in nodes]]),
            position_ids=torch.tensor([[len(beginning) - 1 for beginning in nodes]]),
            attention_mask=mask[None, None],
            use_cache=False,
        ).logits
        log_probs = logits[0].log_softmax(-1)
        totals |= {ids: float(log_probs[path, list(ids[1:])].sum()) for ids, path in paths.items()}
    return [totals[ids] for ids in sequences]


def _inferences(model: Any, tokenizer: Any, pairs: Sequence[Pair]) -> list[dict[str, float]]:
    sequences = [_encode(tokenizer, *pair) for pair in pairs]
    shares: dict[Ids, list[float]] = {}
    for batch, tokens, attended in _batches(sequences, tokenizer.pad_token_id):
        logits = model(tokens, attention_mask=attended).logits
        shares |= zip(batch, logits.softmax(-1).tolist(), strict=True)
    labels = model.config.id2label
    return [{labels[i]: share for i, share in enumerate(shares[ids])} for ids in sequences]
