"""Three small models that read text alone, and the memo that lets a killed run resume.

The rest of a batch changes a score in the last digits, so the memo keeps whole calls: a resumed
run then gives the same table as an unbroken one.
"""

import difflib
import json
import logging
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.errors import DataUnavailable, VlmcompError
from pytest_vlmcomp.files.storage import digest_of

T = TypeVar("T")
Pair = tuple[str, str]
Ids = tuple[int, ...]

MASKED = "distilbert/distilroberta-base"
CAUSAL = "HuggingFaceTB/SmolLM2-135M"
ENTAILMENT = "cross-encoder/nli-MiniLM2-L6-H768"
_SOURCES = {
    MASKED: ("AutoModelForMaskedLM", "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b"),
    CAUSAL: ("AutoModelForCausalLM", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"),
    ENTAILMENT: ("AutoModelForSequenceClassification", "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d"),
}
_FILLERS = 100
_BATCH, _TREE_TOKENS = 16, 256


class Memo:
    """Each answer is on disk as soon as it is known. Threads and processes may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, question: object, answer: Callable[[], T]) -> T:
        key = digest_of(question)
        if rows := self._run("SELECT value FROM answers WHERE key = ?", key):
            kept: T = json.loads(rows[0][0])
            return kept
        value = answer()
        self._run("INSERT OR IGNORE INTO answers VALUES (?, ?)", key, json.dumps(value))
        return value

    def _run(self, statement: str, *values: str) -> list[Any]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60, isolation_level=None)) as base:
                base.execute("PRAGMA synchronous = OFF")
                base.execute("CREATE TABLE IF NOT EXISTS answers (key PRIMARY KEY, value)")
                return base.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise VlmcompError(
                f"Cannot use {self._path}: {error}. Delete it if it is damaged, or set "
                "VLMCOMP_HOME to a folder with room."
            ) from error


class LanguageModels:
    """A model is loaded when the memo first lacks one of its answers."""

    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def fillers(self, blanks: Sequence[Pair]) -> list[list[str]]:
        """The likeliest words between each two texts, best first."""
        return self._ask(MASKED, _fillers, blanks)

    def masked_leads(self, pairs: Sequence[Pair]) -> list[float]:
        """How much likelier the first text's own words are, in nats, given the shared ones."""
        return self._ask(MASKED, _masked_leads, pairs)

    def log_probs(self, captions: Sequence[str]) -> list[float]:
        return self._ask(CAUSAL, _log_probs, captions)

    def inferences(self, pairs: Sequence[Pair]) -> list[dict[str, float]]:
        """The chances of `entailment`, `neutral` and `contradiction`, given the first text."""
        return self._ask(ENTAILMENT, _inferences, pairs)

    def _ask(self, name: str, compute: Callable[..., list[T]], texts: Sequence[object]) -> list[T]:
        question = [_SOURCES[name], compute.__name__, texts]
        return self._memo.get(question, lambda: compute(*_load(name), texts)) if texts else []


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
            f"and 1 GB of disk. {str(error).splitlines()[0]}"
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


def _at_masks(model: Any, tokenizer: Any, masked: Iterable[Ids]) -> Iterator[tuple[Ids, Any]]:
    for batch, tokens, attended in _batches(masked, tokenizer.pad_token_id):
        states = model.base_model(tokens, attention_mask=attended).last_hidden_state
        is_mask = tokens == tokenizer.mask_token_id
        log_probs = model.lm_head(states[is_mask]).log_softmax(-1)
        yield from zip(batch, log_probs.split(is_mask.sum(1).tolist()), strict=True)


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
    for ids, log_probs in _at_masks(model, tokenizer, masked):
        best = tokenizer.convert_ids_to_tokens(log_probs[0].topk(_FILLERS).indices.tolist())
        words[ids] = [token[1:] for token in best if re.fullmatch("\u0120[a-z]{3,}", token)]
    return [words[ids] for ids in masked]


def _masked_leads(model: Any, tokenizer: Any, pairs: Sequence[Pair]) -> list[float]:
    # Every replacement of one word masks the same place, so they share a pass.
    wanted: dict[Ids, list[tuple[int, int, list[int]]]] = defaultdict(list)
    for number, pair in enumerate(pairs):
        true, false = (_encode(tokenizer, f" {text}") for text in pair)
        for side, (ids, shared) in enumerate(zip((true, false), _shared(true, false), strict=True)):
            masked = tuple(t if i in shared else tokenizer.mask_token_id for i, t in enumerate(ids))
            own = [token for place, token in enumerate(ids) if place not in shared]
            wanted[masked].append((number, -1 if side else 1, own))
    leads = [0.0] * len(pairs)
    for masked, log_probs in _at_masks(model, tokenizer, wanted):
        for number, sign, own in wanted[masked]:
            leads[number] += sign * float(log_probs[range(len(own)), own].sum())
    return leads


def _shared(first: Ids, second: Ids) -> list[set[int]]:
    """For each, the places of the tokens that are in both."""
    if len(first) == len(second):
        return [{place for place, token in enumerate(first) if token == second[place]}] * 2
    blocks = difflib.SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return [{b[side] + step for b in blocks for step in range(b.size)} for side in (0, 1)]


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
