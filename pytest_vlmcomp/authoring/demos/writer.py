"""Asking the chat model for captions."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_vlmcomp.authoring.demos.captions import Unusable, read_caption
from pytest_vlmcomp.authoring.demos.folder import Folder
from pytest_vlmcomp.authoring.demos.prompts import SYSTEM
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import Refused
from pytest_vlmcomp.models.served.replies import read_completion
from pytest_vlmcomp.prompting.prompt import Reply

if TYPE_CHECKING:
    from openai import OpenAI

TRIES = 3


@dataclass(frozen=True, slots=True)
class Writer:
    endpoint: Endpoint
    model: str
    folder: Folder

    def caption(self, prompt: str, *, unlike: str | None = None) -> str:
        request = {"model": self.model, "system": SYSTEM, "prompt": prompt}
        if kept := self.folder.recall(request):
            return kept["caption"]
        for _ in range(TRIES):
            try:
                reply = self.endpoint.send(functools.partial(self._ask, prompt))
                caption = read_caption(reply, unlike=unlike)
            except (Unusable, Refused) as error:
                cause = str(error)
            else:
                self.folder.keep(request, {"caption": caption})
                return caption
        kind = "caption" if unlike is None else "counter-caption"
        raise Unusable(f"No usable {kind} in {TRIES} tries; in the last, {cause}")

    def _ask(self, prompt: str, client: OpenAI) -> Reply:
        # The server's own temperature stands, so that a second try can differ from the first.
        response = client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}],
        )
        completion = read_completion(response.content, self.endpoint)
        return Reply(completion.text, completion.finished)
