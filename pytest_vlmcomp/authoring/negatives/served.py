"""Candidates for a false caption from a served chat model, in one request for each true caption."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from pytest_vlmcomp.authoring.demos.writer import ask
from pytest_vlmcomp.authoring.negatives.language_models import Memo
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.models.served.address import read_address
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import Rejected, Unanswered
from pytest_vlmcomp.models.spec import ModelSpec, backend_of
from pytest_vlmcomp.tables.cells import tidy

_KINDS = {
    "swap_object": "two of its objects change places",
    "swap_attribute": "two of its objects exchange attributes",
    "replace_relation": "one action or spatial relation is replaced",
    "replace_attribute": "one attribute is replaced",
    "replace_object": "one object is replaced",
    "replace_count": "one number is replaced",
}
_SYSTEM = (
    "The user gives the caption of a photo. Write captions that are fluent, as plausible as the "
    "original, and certainly false of that photo. Make one change in each, and keep every other "
    "word, even a mistake. Write up to two of each kind that applies, each on a line as "
    "`KIND: CAPTION`, and nothing else. The kinds:\n"
) + "\n".join(f"{kind}: {meaning}" for kind, meaning in _KINDS.items())
_LINE = re.compile(rf"(?im)^[\W\d]*({'|'.join(_KINDS)})[*`]*:[ \t*`\"]*(\w.*?)[\s*`\"]*$")
_MOST_NEW_WORDS = 3


class ServedProposer:
    def __init__(self, spec: ModelSpec, memo: Memo, seed: int) -> None:
        if not backend_of(spec).is_remote:
            raise UsageError(f"--writer takes a served model, as openai:NAME, not {spec.text!r}.")
        self._endpoint = Endpoint(read_address(spec.base_url, "--base-url"))
        self._spec, self._memo, self._seed = spec, memo, seed

    def candidates(self, captions: Sequence[str], kind: str, attempt: int) -> list[list[str]]:
        """The memo answers all but the first call for a caption."""
        with ThreadPoolExecutor(self._spec.concurrency) as pool:
            try:
                replies = pool.map(self._reply, captions)
                shown = tqdm(replies, "Asking the writer", len(captions), leave=False, delay=2)
                found = [*map(read_candidates, captions, shown)]
            except Unanswered as error:
                raise VlmcompError(f"{error} Run the same command again to resume.") from None
            finally:
                pool.shutdown(cancel_futures=True)
        return [[text for k, text in own if k == kind][attempt : attempt + 1] for own in found]

    def _reply(self, caption: str) -> str:
        def answer() -> str:
            try:
                reply = ask(self._endpoint, self._spec.source, _SYSTEM, caption)
            except Rejected:
                return ""
            return reply.text if reply.finished else reply.text.rpartition("\n")[0]

        question = [self._endpoint.address.url, self._spec.source, self._seed, _SYSTEM, caption]
        return self._memo.get(question, answer)


def read_candidates(true: str, reply: str) -> list[tuple[str, str]]:
    """The lines that make one change of the kind that they claim."""
    found, old = [], Counter(words_of(true))
    for kind, line in _LINE.findall(reply.rpartition("</think>")[2]):
        # A full stop that only one of the two has would tell them apart.
        false = tidy(line).rstrip(".") + "." * true.endswith(".")
        new = Counter(words_of(false))
        changed = max(
            sum(w not in ("a", "an") for w in d.elements()) for d in (new - old, old - new)
        )
        is_swap = kind.lower().startswith("swap")
        if false.isprintable() and (not changed if is_swap else 0 < changed <= _MOST_NEW_WORDS):
            found.append((kind.lower(), false))
    return found
