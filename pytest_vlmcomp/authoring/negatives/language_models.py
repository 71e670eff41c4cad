"""The small models that read text alone. Their answers are cached, so a killed run resumes.

A score's last digits depend on the rest of its batch, so the cache keeps whole calls. A resumed
run then gives the same table as an unbroken one.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.files.memo import memo_file, remembered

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


def inferences(pairs: Sequence[Pair]) -> dict[Pair, dict[str, float]]:
    """For each premise and hypothesis, the chances of `entailment` and `contradiction`."""
    return dict(zip(pairs, _ask(ENTAILMENT, _inferences, pairs), strict=True))


def _ask(name: str, compute: Callable[..., list[Any]], texts: Sequence[object]) -> list[Any]:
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


def _batches(tokenizer: Any, sequences: Iterable[Ids]) -> Iterator[tuple[list[Ids], Any]]:
    """The distinct sequences in order of length, each batch with its padded model inputs."""
    ordered = sorted(set(sequences), key=lambda ids: (len(ids), ids))
    for start in range(0, len(ordered), _BATCH):
        batch = ordered[start : start + _BATCH]
        yield batch, tokenizer.pad({"input_ids": list(map(list, batch))}, return_tensors="pt")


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
    for batch, inputs in _batches(tokenizer, masked):
        states = model.base_model(**inputs).last_hidden_state
        logits = model.lm_head(states[inputs.input_ids == tokenizer.mask_token_id])
        for ids, best in zip(batch, logits.topk(_FILLERS).indices.tolist(), strict=True):
            found = tokenizer.convert_ids_to_tokens(best)
            words[ids] = [token[1:] for token in found if re.fullmatch("\u0120[a-z]{3,}", token)]
    return [words[ids] for ids in masked]


def _log_probs(model: Any, tokenizer: Any, captions: Sequence[str]) -> list[float]:
    """Captions are fed as a prefix tree, so the tokens that they share are computed once."""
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
            torch.tensor([[prefix[-1] for prefix in nodes]]),
            position_ids=torch.tensor([[len(prefix) - 1 for prefix in nodes]]),
            attention_mask=mask[None, None],
            use_cache=False,
        ).logits
        log_probs = logits[0].log_softmax(-1)
        totals |= {ids: float(log_probs[path, list(ids[1:])].sum()) for ids, path in paths.items()}
    return [totals[ids] for ids in sequences]


def _inferences(model: Any, tokenizer: Any, pairs: Sequence[Pair]) -> list[dict[str, float]]:
    sequences = [_encode(tokenizer, *pair) for pair in pairs]
    chances: dict[Ids, list[float]] = {}
    for batch, inputs in _batches(tokenizer, sequences):
        chances |= zip(batch, model(**inputs).logits.softmax(-1).tolist(), strict=True)
    labels = model.config.id2label
    return [{labels[i]: chance for i, chance in enumerate(chances[ids])} for ids in sequences]
