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
_FORCED = re.compile(r"(?i)\bif (?:I |one |we )?(?:must|had to|have to|were to|forced to)\b")
_DENIES = (
    r"(?i:\b(?:not|neither|nor|cannot|unable|incorrect|inaccurate|wrong|worse|false|less|least)\b"
    r"|\bopposite\b|n['\u2019]t)"
)
_DENIAL = re.compile(_DENIES)
_REJECTS = rf"(?:{_DENIES}|(?i:\b(?:no|never|fails|lacks|incorrectly|mismatch\w*|mistaken)\b))"
# Follows a label: "A. Wrong", or "A. The dog is on the left. But that is not what I see".
_REJECTION = re.compile(
    rf"(?:\A(?:(?!because)[^.,;\n])*|[.,;:\n-] *(?i:but |however,? )?(?i:this|it|that|which)\b"
    rf"[^.,;\n]*|\n[ -]*){_REJECTS}|(?:\bnot|n['\u2019]t) \w+ (?:this|that|it)\b|\bthe opposite\b"
)
# Leads up to a label: "The wrong one is:".
_REJECTED_NEXT = re.compile(rf"{_REJECTS}[^.,;\n]*:\s*\Z")

_BETTER = (
    r"(?:better|best|closer|closest"
    r"|(?:more|most) (?:accurate|appropriate|suitable|fitting|consistent|similar))"
)
_GOOD = rf"(?:correct|right|{_BETTER})"
_FITS = r"(?:best|better|(?:more |most )?(?:accurately|correctly)) (?:describes|matches|fits)"
_STATES = (
    rf"(?i:\b(?:answer|output|(?:that|which) {_FITS} (?:the|this) (?:given )?\w+|(?:my|final"
    rf"|accurate|{_GOOD})(?: fitting| matching)? "
    r"(?:choice|caption|description|option|one|match|pick))"
    r"(?: (?:of|for|to|from|among|between|based on) (?:the|this|these)(?: [a-z]+){1,3}?){0,2}"
    r"(?: is| would be|:|\n)[:\s]*)"
)
_CONCLUDES = r"(?i:\b(?:so|therefore|thus|hence)),? +"

_NAMED = r"(?:(?i:caption|option) +)"
# "A" before a word is an article, unless no article could stand before that word.
_AFTER_LABEL = "is|because|since|as|which|and|or|but"
_LETTER = rf"\b(?:{_NAMED}([AB])|(B|A(?! +(?!(?:{_AFTER_LABEL})\b)\w)))(?![\w'-])"
# Not one of two, not the head of a list of both, and not the subject of a verb.
_ONLY_LETTER = (
    rf"{_LETTER}(?! *(?:or|and|/|,) *{_NAMED}?[AB]\b)(?!(?<=A).*\n+[ -]*{_NAMED}?B[.:])"
    r"(?! +(?!as\b)(?:[a-z]+s|would|can|did)(?:\b|n))"
)
_CHOOSES = (
    r"(?:\bI(?: would| will|['\u2019]d|['\u2019]ll)?(?: have to)? (?:choose|pick|select|prefer|say"
    r"|go with|(?:think|believe)(?: it is| it['\u2019]s)?)|\bI(?: am|['\u2019]m) going with|^Output"
    r"|\bimage (?:(?:best )?(?:matches|corresponds to)|is (?:best|better) described by)"
    r"|\bforced[^.\n]*, it would be):?\s+"
)
_SECOND_THOUGHT = re.compile(
    rf"(?i:\bit is|\bit['\u2019]s|\bmeant?) {_ONLY_LETTER}|(?:[.!] |\n){_NAMED}?([AB])[.!]?\Z"
)
_PRAISED = (
    rf"(?:is|would be|seems|appears)(?: to be)? (?:the |a )?(?:{_GOOD}|accurate)\b|{_FITS}"
    r"|(?:matches|fits) the (?:given )?image|(?:describes the image|matches|fits) (?:best|better)"
)
_PRAISED_LETTER = re.compile(rf"\b([AB]) (?:{_PRAISED})")
_VERDICT = re.compile(rf"{_BETTER}|{_CONCLUDES}")
_TURN = re.compile(r"(?i)\b(?:but|however|yet|though|although|also|too|overall|equally|still)\b")
_CONTRAST = re.compile(r"(?i)\b(?:while|whereas|because|since|as|than)\b|,(?= not \w* ?[AB]\b)")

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
        rf"(?:{_STATES}|{_CHOOSES}){_ONLY_LETTER}"
        rf"|{_STATES}([ab])\.?$|{_CONCLUDES}{_LETTER}[.!]?$"
    ),
    implied=(
        re.compile(rf"(?m)^ *{_NAMED}?([AB])[.!]? *$"),
        re.compile(rf"(?m)^ *{_NAMED}?([AB])(?:[.,] | (?=because ))"),
        re.compile(rf"(?:^|\w\w[.!] )(?:It's |It is |The caption is:? )?{_NAMED}?([AB])\.?$"),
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
    """Return `A`, `B`, or None if the reply commits to neither. It may quote A's or B's caption."""
    text = _plain(_lettered(_THINKING.sub("", reply.text), captions or ("", "")))
    if not reply.finished:
        return _before_the_cut(text, _LETTERS)
    if text.rstrip(".").upper() in ("A", "B"):
        return text[0].upper()
    if stated := list(_stated(text, _LETTERS)):
        rest = text[stated[-1].end() :]
        later = _from_prose(rest, set()), *map(_answer, _SECOND_THOUGHT.finditer(rest))
        return _only({_answer(stated[-1]), *filter(None, later)})
    alone, labels, closing = (list(each.finditer(text)) for each in _LETTERS.implied)
    # Reasoning often lists both captions under their labels before it ends with one letter.
    marks = alone + closing or labels
    remarks = (re.split(rf"{_NAMED}[AB]|\bother\b", text[mark.end() :])[0] for mark in marks)
    letters = set(map(_answer, marks))
    is_rejected = any(_REJECTED_NEXT.search(text[: mark.start()][-200:]) for mark in marks)
    if len(letters) > 1 or is_rejected or any(map(_REJECTION.search, remarks)):
        return _from_prose(text, set())
    return _only(letters) if alone or closing else _from_prose(text, letters)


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


def _lettered(text: str, captions: tuple[str, str]) -> str:
    """Write `(A)`, or A's caption, as `A.` at the head of a line and `caption A` elsewhere."""
    words = [r"[^\w\n]+".join(re.findall(r"\w+", caption.lower())) for caption in captions]
    if all(words) and words[0] != words[1]:
        # Only a whole sentence or quotation counts, since one caption may be part of the other.
        text = re.sub(
            rf"(?im)(^|[.:)\"“*]|\b(?:is|be) |\b[AB] -) *(?:({words[0]})|({words[1]}))"
            r"(?:[.,]? *(?=[\"”*])|(?=[.!]?[ \r]*$|[.!] | is ))",
            lambda match: f"{match[1]} \0{'A' if match[2] else 'B'}",
            text,
        )
    text = re.sub(r"[*\"“”]", "", text)
    for place, letter in (("first", "A"), ("second", "B")):
        text = re.sub(rf"(?i)\bthe {place} (?:caption|option)\b", f"caption {letter}", text)
    if re.search(r"\bA[).:, -]+\0B|\bB[).:, -]+\0A", text):
        return ""  # One caption's letter with the other's words.
    text = re.sub(
        rf"(?m)^[ (]*{_NAMED}?\(?(?:[AB][).: -]+)?\0([AB])(?=[.!]|\s*$)", r"\1. quoted", text
    )
    text = re.sub(r"(\b[AB]\)?)[.:, (-]+\0[AB][,)]?", r"\1", text)
    text = re.sub(r"(?m)^[ (]*([AB])\)(?! +(?:[a-z]+s|would|best|better)\b)", r"\1.", text)
    text = re.sub(rf"{_NAMED}?(?:\(([AB])\)|\0([AB]))", r"caption \1\2", text)
    return _FORCED.sub("forced", re.sub(" +", " ", text))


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
    favoured, possible, is_settled = set(labels), set[str](), False
    for sentence in _SENTENCE_END.split(text):
        if _PRAISED_LETTER.search(sentence) and _VERDICT.search(sentence):
            possible, is_settled = set(), True
        for claim in _CONTRAST.split(sentence):
            praised = _PRAISED_LETTER.findall(claim)
            if praised and (_DENIAL.search(claim) or _HEDGE.search(sentence)):
                return None
            favoured.update(praised)
            # After a verdict, the other caption is named to explain it, unless the reply turns.
            is_open = praised or not is_settled or _TURN.search(sentence)
            if is_open and not re.search(_REJECTS, claim):
                possible.update(map(_answer, re.finditer(_LETTER, claim)))
    return _only(favoured) if possible <= favoured else None
