"""Reading an answer out of a generated reply. Where there is doubt, there is no answer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_vlmcomp.prompting.prompt import Reply

_THINKING = re.compile(r"(?s)^.*</think>|<think>.*")
_WRAPPED = re.compile(r"\\boxed\{(?:\\text\{)?(\w+)\}+|<([AB])>")
_DECORATION = re.compile(r"[*_`\"“”()\[\]$#]|</?answer>")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_CLAUSE_END = re.compile(r"(?i)[,;]|\b(?:so|therefore|thus|hence|and|but)\b")
_HEDGE = re.compile(r"(?i)\b(?:if|whether|unless|suppose|assuming|maybe|perhaps|might|either)\b")
_DENIAL = re.compile(
    r"(?i)\b(?:not|neither|nor|cannot|unable|incorrect|inaccurate|wrong|worse|false|less)\b"
    r"|n['\u2019]t"
)

_STATES = (
    r"(?i:\b(?:answer|(?:my|final|correct|better|best|right) (?:choice|caption|description|option"
    r"|one))(?: (?:of|for) (?:the|this) (?:given )?image)?(?: is| would be|:|\n)[:\s]*)"
)
_CONCLUDES = r"(?i:\b(?:so|therefore|thus|hence)),? +"

_NAMED = r"(?:(?i:caption|option) +)"
# "A" before a word is an article, unless no article could stand before that word.
_AFTER_LABEL = "is|because|since|as|which|and|or|but"
_LETTER = rf"\b(?:{_NAMED}([AB])|(B|A(?! +(?!(?:{_AFTER_LABEL})\b)\w)))(?![\w'-])"
_ONLY_LETTER = rf"{_LETTER}(?! *(?:or|and|/|,) *{_NAMED}?[AB]\b)"
_PRAISED = (
    r"is (?:the )?(?:correct|right|better|best|(?:more |most )?accurate)\b"
    r"|(?:best|better|(?:more )?(?:accurately|correctly)) (?:describes|matches|fits)"
    r"|(?:matches|fits) the (?:given )?image|(?:describes the image|matches|fits) (?:best|better)"
)
_PRAISED_LETTER = re.compile(rf"\b([AB]) (?:{_PRAISED})")
_CONTRAST = re.compile(r"(?i)\b(?:while|whereas|because|since|as)\b|,(?= not \w* ?[AB]\b)")

_YES_NO = r"(?i:<?\b(yes|no)\b>?)"
_LISTED = re.compile(rf"{_YES_NO} *(?:or|and|/) *{_YES_NO}")
# "No" before a word may be part of a description: "no dog is visible".
_ONLY_YES_NO = r"(?i:<?\b(yes|no(?! +(?!because|since|as\b)\w))\b>?)"


@dataclass(frozen=True, slots=True)
class _Grammar:
    stated: re.Pattern[str]
    """An answer that is announced as one. The last that is meant decides."""
    implied: tuple[re.Pattern[str], ...]
    """An answer by its place in the reply. These count only if they agree."""
    opening: re.Pattern[str]
    """An answer that is complete before any reasoning starts."""


_LETTERS = _Grammar(
    stated=re.compile(
        rf"(?:{_STATES}|\bI(?: would|'d| will)? (?:choose|pick|select) ){_ONLY_LETTER}"
        rf"|{_STATES}([ab])\.?$|{_CONCLUDES}{_LETTER}[.!]?$"
    ),
    implied=(
        re.compile(rf"(?m)^ *{_NAMED}?([AB])[.!]? *$"),
        re.compile(
            rf"(?m)^ *{_NAMED}?([AB])(?:[.:,]| -| because) (?!(?i:(?:is )?(?:incorrect|wrong)))"
        ),
        re.compile(r"(?:^|\w\w[.!] )(?:It's |It is |The caption is:? )?([AB])\.?$"),
    ),
    opening=re.compile(r"([AB])\.? *\n"),
)
_YES_OR_NO = _Grammar(
    stated=re.compile(rf"{_STATES}{_ONLY_YES_NO}|(?i:<(yes|no)>)"),
    implied=(
        re.compile(rf"^{_ONLY_YES_NO}(?![-?])"),
        re.compile(rf"(?:[.:\n]\s*|{_CONCLUDES}){_YES_NO}[.!]?$"),
    ),
    opening=re.compile(rf"{_YES_NO}(?:[.,!:;]| *\n)"),
)


def read_exact_letter(reply: Reply) -> str | None:
    """The paper's rule: the whole reply is the letter."""
    text = reply.text.strip().upper()
    return text if text in ("A", "B") else None


def read_letter(reply: Reply, captions: tuple[str, str] | None = None) -> str | None:
    """Return `A`, `B`, or None if the reply does not commit to one."""
    text = _plain(re.sub(r"(?m)^[ *(]*([AB])\)", r"\1.", reply.text))
    if not reply.finished:
        return _before_the_cut(text, _LETTERS)
    if text.rstrip(".").upper() in ("A", "B"):
        return text[0].upper()
    if stated := list(_stated(text, _LETTERS)):
        return _answer(stated[-1])
    alone, labels, closing = (set(map(_answer, each.finditer(text))) for each in _LETTERS.implied)
    # Reasoning often lists both captions under their labels before it ends with one letter.
    return _only(alone | closing) if alone or closing else _from_prose(text, labels)


def read_yes_no(reply: Reply) -> bool | None:
    """Return True for yes, False for no, or None if the reply does not commit to one."""
    text = _LISTED.sub("one of them", _plain(reply.text))
    if not reply.finished:
        word = _before_the_cut(text, _YES_OR_NO)
    elif stated := list(_stated(text, _YES_OR_NO)):
        word = _answer(stated[-1])
    else:
        word = _only({_answer(m) for each in _YES_OR_NO.implied for m in each.finditer(text)})
    return None if word is None else word == "YES"


def _plain(text: str) -> str:
    unwrapped = _WRAPPED.sub(lambda match: match[1] or match[2], _THINKING.sub("", text))
    return _DECORATION.sub("", unwrapped).strip()


def _answer(match: re.Match[str]) -> str:
    return next(filter(None, match.groups())).upper()


def _only(answers: set[str]) -> str | None:
    return answers.pop() if len(answers) == 1 else None


def _stated(text: str, grammar: _Grammar) -> Iterator[re.Match[str]]:
    """Leaves out "if the answer is A", "the wrong answer is A" and "is the answer A?"."""
    for match in grammar.stated.finditer(text):
        sentence = _SENTENCE_END.split(text[: match.start()])[-1]
        is_denied = not re.match(_CONCLUDES, match[0]) and _DENIAL.search(
            _CLAUSE_END.split(sentence)[-1]
        )
        is_open = re.match(r"\?|,? (?:if|unless)\b", text[match.end() :])
        if not (is_denied or is_open or _HEDGE.search(sentence)):
            yield match


def _before_the_cut(text: str, grammar: _Grammar) -> str | None:
    """Unfinished reasoning might have turned, so only an opening or a final answer counts."""
    # Cut off after "the answer is A", the next word could have been "dog".
    stated = [match for match in _stated(text, grammar) if match.end() < len(text)]
    if stated and re.search(r"(?i)\bfinal (?:answer|choice)", text[: stated[-1].end()][-40:]):
        return _answer(stated[-1])
    opening = grammar.opening.match(text)
    if opening is None and stated and not _SENTENCE_END.search(text[: stated[0].start()]):
        opening = stated[0]
    if opening is None:
        return None
    return _only({_answer(opening), *map(_answer, stated)})


def _from_prose(text: str, labels: set[str]) -> str | None:
    """A letter that starts a line or is plainly praised, unless the other stays possible."""
    favoured, possible = set(labels), set[str]()
    for sentence in _SENTENCE_END.split(text):
        for claim in _CONTRAST.split(sentence):
            praised, is_denied = _PRAISED_LETTER.findall(claim), _DENIAL.search(claim)
            if praised and (is_denied or _HEDGE.search(sentence)):
                return None
            favoured.update(praised)
            if not is_denied:
                possible.update(map(_answer, re.finditer(_LETTER, claim)))
    return _only(favoured) if possible <= favoured else None
