"""Reading an answer out of a generated reply. Where there is doubt, there is no answer."""

import re

from pytest_vlmcomp.prompting.prompt import Reply

_DECORATION = re.compile(r"[*_`\"“”()\[\]]")
# "A" before a word is an article, unless no article could stand before that word.
_AFTER_LABEL = (
    "is|was|and|or|nor|but|because|since|as|which|would|does|seems|matches|describes|fits|says"
    "|mentions|states|correctly|accurately|best describes|best matches|better describes"
)
_LETTER = rf"(?<![\w'-])(B|A(?! +(?!(?:{_AFTER_LABEL})\b)\w))(?![\w'-])"
_NAMED = r"(?i:caption|option) +"
_MENTION = re.compile(rf"{_NAMED}(A)\b|{_LETTER}")
_STATES = (
    r"(?i:\b(?:answer|choice|(?:correct|better|best|right) (?:caption|description|option|one))"
    r"(?: of the (?:given )?image)?(?: is| would be|:)[:\s]*)"
)
_STATED_LETTER = re.compile(rf"{_STATES}(?:{_NAMED})?{_LETTER}(?! *(?:or|and|/|,) *[AB]\b)")
_CONCLUDED_LETTER = re.compile(rf"(?i:\b(?:so|therefore|thus|hence)),? +(?:{_NAMED})?([AB])[.!]?$")
_LEADING_LETTER = re.compile(rf"(?:{_NAMED})?([AB])(?:[.:,](?:\s|$)|\s*\n|$)")
_DOUBT = re.compile(
    r"(?i)\b(?:not|neither|both|cannot|unable|incorrect|wrong|worse|inaccurate|false|if)\b|n['\u2019]t"
)

_YES_NO = r"<?\b(yes|no)\b>?"
_LISTED = re.compile(rf"(?i){_YES_NO} *(?:or|and|/) *{_YES_NO}")
_STATED_YES_NO = re.compile(rf"(?i){_STATES}{_YES_NO}(?! +\w)|<(yes|no)>")
_LEADING_YES_NO = re.compile(rf"(?i){_YES_NO}(?:[.,!:;]|\s*\n|$)")
_CONCLUDED_YES_NO = re.compile(rf"(?i)(?:[.:\n]|\b(?:so|therefore|thus|hence),?)\s*{_YES_NO}[.!]?$")


def read_exact_letter(reply: Reply) -> str | None:
    """The paper's rule: the whole reply is the letter."""
    text = reply.text.strip().upper()
    return text if text in ("A", "B") else None


def read_letter(reply: Reply) -> str | None:
    """Return `A`, `B`, or None if the reply does not commit to one."""
    text = _DECORATION.sub("", re.sub(r"^\W*([AB])\)", r"\1.", reply.text)).strip()
    text = re.sub(r"<([AB])>", r"\1", text)
    if text.rstrip(".").upper() in ("A", "B"):
        return text[0].upper() if reply.finished else None
    if stated := list(_STATED_LETTER.finditer(text)):
        # Cut off after "the answer is A", the next word could have been "dog".
        return stated[-1][1] if reply.finished or stated[-1].end() < len(text) else None
    mentioned = {named or bare for named, bare in _MENTION.findall(text)}
    if not reply.finished:
        first_line = text.partition("\n")[0].strip().rstrip(".")
        return first_line if mentioned == {first_line} and "\n" in text else None
    if concluded := _CONCLUDED_LETTER.search(text):
        return concluded[1]
    if len(mentioned) == 1 and (_LEADING_LETTER.match(text) or not _DOUBT.search(text)):
        return mentioned.pop()
    return None


def read_yes_no(reply: Reply) -> bool | None:
    """Return True for yes, False for no, or None if the reply does not commit to one."""
    text = _LISTED.sub("either", _DECORATION.sub("", reply.text)).strip()
    word = None
    if stated := list(_STATED_YES_NO.finditer(text)):
        if reply.finished or stated[-1].end() < len(text):
            word = stated[-1][1] or stated[-1][2]
    else:
        found = [_LEADING_YES_NO.match(text), reply.finished and _CONCLUDED_YES_NO.search(text)]
        words = {match[1].lower() for match in found if match}
        word = words.pop() if len(words) == 1 else None
    return None if word is None else word.lower() == "yes"
