"""A user's own prompts: the file that `--vlm-prompt` names."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.yaml_files import read_yaml

_FIELD = re.compile(r"\{(\w+)\}")


def _holding(*fields: str) -> AfterValidator:
    """Require a text to hold exactly these placeholders."""

    def check(text: str) -> str:
        wanted = " and ".join(f"{{{field}}}" for field in fields) or "no placeholder"
        found = _FIELD.findall(text)
        if "<image>" in text or "image" in found:
            raise ValueError("leave the image out: it always goes before the question")
        if unknown := [field for field in found if field not in fields]:
            raise ValueError(f"{{{unknown[0]}}} is unknown here. It takes {wanted}")
        if set(fields) - set(found) or re.search(r"\{\{\w+\}\}", text):
            raise ValueError(f"it must hold {wanted}, in single braces")
        # YAML's `|` and `>` end a text with a line break that nobody typed.
        return text.rstrip("\n")

    return AfterValidator(check)


class Wording(BaseModel, extra="forbid", frozen=True):
    """An empty text means the built-in one."""

    system: Annotated[str, _holding()] = ""
    question: Annotated[str, _holding("caption")] = ""
    choice: Annotated[str, _holding("a", "b")] = ""
    before_demonstrations: Annotated[str, _holding()] = ""
    demonstration: Annotated[str, _holding("question", "answer")] = ""
    after_demonstrations: Annotated[str, _holding()] = ""

    @property
    def changes_demonstrations(self) -> bool:
        return bool(self.before_demonstrations or self.demonstration or self.after_demonstrations)


def read_wording(path: Path) -> Wording:
    wording = read_yaml(path, Wording)
    if not any(wording.model_dump().values()):
        raise UsageError(f"{path} sets nothing. Give any of: {', '.join(Wording.model_fields)}.")
    return wording


def filled(template: str, **values: str) -> str:
    """Fill the placeholders in one pass, so that braces in a caption stay text."""
    return _FIELD.sub(lambda field: values[field[1]], template)
