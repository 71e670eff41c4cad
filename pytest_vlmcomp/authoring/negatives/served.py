"""Candidates for a false caption from a served chat model, in one request for each true caption."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from pytest_vlmcomp.authoring.demos.writer import ask
from pytest_vlmcomp.authoring.negatives.candidates import KINDS, Candidate, Caption, Propose
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.files.memo import memo_file, remembered
from pytest_vlmcomp.models.served.address import Address
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import Rejected, Unanswered
from pytest_vlmcomp.models.spec import ModelSpec, backend_of
from pytest_vlmcomp.tables.cells import tidy

_SYSTEM = (
    "The user gives the caption of a photo. Write captions that are fluent, as plausible as the "
    "original, and certainly false of that photo. Make one change in each, and keep every other "
    "word, even a mistake. Write up to two of each kind that applies, each on a line as "
    "`KIND: CAPTION`, and nothing else. The kinds:\n"
) + "\n".join(f"{kind}: {meaning}" for kind, meaning in KINDS.items())
_LINE = re.compile(rf"(?im)^[\W\d]*({'|'.join(KINDS)})[*`]*:[ \t*`\"]*(\w.*?)[\s*`\"]*$")
_MOST_NEW_WORDS = 3


def served_proposer(spec: ModelSpec, seed: int) -> Propose:
    if not backend_of(spec).is_remote:
        raise UsageError(f"--writer takes a served model, as openai:NAME, not {spec.text!r}.")
    endpoint = Endpoint(Address(spec.base_url, "--base-url"))

    def reply_to(caption: Caption) -> str:
        """One reply has every kind, so the cache answers all but the first call for a caption."""
        file = memo_file(endpoint.address.url, spec.source, seed, _SYSTEM, caption.text)
        return str(remembered(file, lambda: _whole_lines(endpoint, spec.source, caption.text)))

    def propose(captions: Sequence[Caption], kind: str) -> list[Candidate]:
        with ThreadPoolExecutor(spec.concurrency) as pool:
            asked = pool.map(reply_to, captions)
            replies = list(tqdm(asked, "Asking the writer", len(captions), leave=False, delay=2))
        return [
            Candidate(caption, kind, text)
            for caption, reply in zip(captions, replies, strict=True)
            for claimed, text in read_candidates(caption.text, reply)
            if claimed == kind
        ]

    return propose


def _whole_lines(endpoint: Endpoint, model: str, caption: str) -> str:
    try:
        reply = ask(endpoint, model, _SYSTEM, caption)
    except Rejected:
        return ""
    except Unanswered as error:
        raise VlmcompError(f"{error} Run the same command again to resume.") from None
    return reply.text if reply.finished else reply.text.rpartition("\n")[0]


def read_candidates(true: str, reply: str) -> list[tuple[str, str]]:
    """The lines that make one change of the kind that they claim."""
    found, old = [], _word_counts(true)
    for claimed, line in _LINE.findall(reply.rpartition("</think>")[2]):
        # A full stop that only one of the two has would tell them apart.
        false = tidy(line).rstrip(".") + ("." if true.endswith(".") else "")
        kind, new = claimed.lower(), _word_counts(false)
        changed = max((new - old).total(), (old - new).total())
        # Exchanging numbers changes the nouns' endings, but any other swap keeps the words.
        allowed = 0 if kind in ("swap_object", "swap_attribute") else _MOST_NEW_WORDS
        if changed <= allowed and false.isprintable() and words_of(false) != words_of(true):
            found.append((kind, false))
    return found


def _word_counts(caption: str) -> Counter[str]:
    return Counter(word for word in words_of(caption) if word not in ("a", "an"))
