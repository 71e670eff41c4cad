"""Candidates for a false caption from a served chat model, in one request for each true caption."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from pytest_vlmcomp.authoring.demos.writer import ask
from pytest_vlmcomp.authoring.negatives.candidates import KINDS, Candidate, Caption
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.files.memo import memo_file, remembered
from pytest_vlmcomp.models.served.address import read_address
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


class ServedProposer:
    def __init__(self, spec: ModelSpec, seed: int) -> None:
        if not backend_of(spec).is_remote:
            raise UsageError(f"--writer takes a served model, as openai:NAME, not {spec.text!r}.")
        self._endpoint = Endpoint(read_address(spec.base_url, "--base-url"))
        self._spec, self._seed = spec, seed

    def candidates(self, captions: Sequence[Caption], kind: str) -> list[Candidate]:
        """The cache answers all but the first call for a caption."""
        with ThreadPoolExecutor(self._spec.concurrency) as pool:
            try:
                replies = pool.map(self._reply, [caption.text for caption in captions])
                shown = tqdm(replies, "Asking the writer", len(captions), leave=False, delay=2)
                return [
                    Candidate(caption, kind, text)
                    for caption, reply in zip(captions, shown, strict=True)
                    for claimed, text in read_candidates(caption.text, reply)
                    if claimed == kind
                ]
            except Unanswered as error:
                raise VlmcompError(f"{error} Run the same command again to resume.") from None
            finally:
                pool.shutdown(cancel_futures=True)

    def _reply(self, caption: str) -> str:
        def answer() -> str:
            try:
                reply = ask(self._endpoint, self._spec.source, _SYSTEM, caption)
            except Rejected:
                return ""
            return reply.text if reply.finished else reply.text.rpartition("\n")[0]

        key = self._endpoint.address.url, self._spec.source, self._seed, _SYSTEM, caption
        return str(remembered(memo_file(*key), answer))


def read_candidates(true: str, reply: str) -> list[tuple[str, str]]:
    """The lines that make one change of the kind that they claim."""
    found, old = [], Counter(words_of(true))
    for kind, line in _LINE.findall(reply.rpartition("</think>")[2]):
        # A full stop that only one of the two has would tell them apart.
        false = tidy(line).rstrip(".") + ("." if true.endswith(".") else "")
        new = Counter(words_of(false))
        changed = max(
            sum(w not in ("a", "an") for w in d.elements()) for d in (new - old, old - new)
        )
        # Exchanging numbers changes the nouns' endings, but any other swap keeps the words.
        keeps_words = kind.lower() in ("swap_object", "swap_attribute")
        fits = not changed if keeps_words else changed <= _MOST_NEW_WORDS
        if fits and false.isprintable() and words_of(false) != words_of(true):
            found.append((kind.lower(), false))
    return found
