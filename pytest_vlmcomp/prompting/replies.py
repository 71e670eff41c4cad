"""Reading an answer out of a generated reply. Where there is doubt, there is no answer.

Each mention of a caption, by its letter or its words, is first rewritten as `<A>` or `<B>`. The
answer is the mention that the reply states or opens with, unless it hedges or takes that back.
"""

import re

from pytest_vlmcomp.prompting.prompt import Reply

_THINKING = re.compile(r"(?s)^.*</think>|<think>.*")
_MARKUP = re.compile(r"\\boxed|\\text|</?answer>|[_`$#{}\[\]]")
_QUOTES = re.compile(r"[*\"“”]")

_SENTENCE_END = re.compile(r"[.!](?:\s|$)|\n|(?<=\?)\s")
_CLAUSE_END = re.compile(
    r"(?i)[,;](?! *(?:is|does)\b)|\((?=not)"
    r"|\b(?:so|therefore|thus|hence|and|but(?! not)|while|whereas|because|since|as|than)\b"
)
_HEDGE = re.compile(
    r"(?i)\?|\b(?:if(?! \w* ?(?:must|had to|have to|were to|forced))"
    r"|whether|unless|suppose|assuming|maybe|perhaps|might|either)\b"
)
_DENIAL = (
    r"(?:\b(?:no|not|never|neither|nor|cannot|unable|fails|lacks|incorrect(?:ly)?|inaccurate"
    r"|wrong|worse|worst|false|negative|misleading|mismatched|less|least|opposite)\b|n't)"
)
_CONTRAST = re.compile(
    r"(?i)\b(?:but|however|yet|(?:al)?though|also|too|equally|so is|actually|correction|meant)\b"
)
# A denial that points back at a choice: "A. Wrong", or "A. But that is not what I see".
_RETRACTION = re.compile(
    rf"(?i)^\W*(?:is )?{_DENIAL}|\b(?:this|that|it) (?:\w+ )?\w*{_DENIAL}"
    rf"|{_DENIAL} \w+ (?:this|that|it)\b|\bthe opposite\b|\bbut\b[^.]*{_DENIAL}"
)

# A bare "A" before a word is an article, unless no article could stand before that word.
_LETTER = re.compile(
    r"(?:\b(?i:caption|option) )?(?:\(([AB])\)|\b([AB])\)|<([AB])>)|\b(?i:caption|option) ([AB])\b"
    r"|(?<!<)\b(B|A(?! (?!(?:is|because|since|as|which|and|or|but)\b)\w))(?![\w'-])"
)
_MENTION = "<([AB])>"
_GOOD = r"(?:correct|right|better|best|closer|closest|accurate|appropriate|suitable|fitting)"
_ANSWER = r"\b(?:answer|output|(?:my|final) choice)(?: is| would be)?[:\s]+"
# Ways to choose, from the strongest to the weakest.
_STATED = re.compile(
    rf"(?i)(?:{_ANSWER}|\b{_GOOD}\b[^.,<\n]{{0,80}}(?:(?<! it) is| be| by|:)[:\s]+){_MENTION}"
    rf"|\b(?:so|therefore|thus|hence),? {_MENTION}[.!]?$"
)
_CLOSING = re.compile(rf"(?:[.!] |\n){_MENTION}[.!]?$")
_PREFERRED = re.compile(
    r"(?i)\b(?:it is|it's|it would be|caption is|choose|pick|select|prefer|go(?:ing)? with|say"
    rf"|think|believe)[:\s]+{_MENTION}"
    rf"|{_MENTION},? (?:(?:is|would|seems|appears|to|be|the|a|more|most) )*{_GOOD}"
    r"(?:ly describes|\b(?! about| \.))"
    rf"|{_MENTION} (?:describes the image|matches|fits) (?:best|better|the (?:given )?image)"
)
_IMPLIED = re.compile(
    rf"(?im)^{_MENTION}(?:[.,!]| because|$)"
    rf"|\b(?:image|picture|photo) (?:presents|shows|depicts|matches|corresponds to):? {_MENTION}"
)

# "No" before a word may be part of a description: "no dog is visible".
_YES_OR_NO = re.compile(r"(?i)<?\b(yes|no(?! (?!because|since|as\b)\w))\b(?![-?])>?")
_STATED_YES_OR_NO = re.compile(rf"(?i){_ANSWER}<(YES|NO)>")
_IMPLIED_YES_OR_NO = re.compile(r"^<(YES|NO)>|(?:[.:\n]|(?i:so|therefore),?)\s*<(YES|NO)>[.!]?$")


def read_exact_letter(reply: Reply) -> str | None:
    """The paper's rule: the whole reply is the letter."""
    text = reply.text.strip().upper()
    return text if text in ("A", "B") else None


def read_letter(reply: Reply, captions: tuple[str, str] = ("", "")) -> str | None:
    """Return `A`, `B`, or None if the reply commits to neither. It may quote A's or B's caption."""
    plain = _plain(reply)
    text = _mark_mentions(plain, captions)
    # A closing letter is a conclusion. A closing quotation may be the end of a list.
    closing = _asserted(_CLOSING, text) if re.search(r"\b[AB]\W*$", plain) else []
    stated = _asserted(_STATED, text)[-1:] or closing
    # What comes before the last stated answer is reasoning towards it.
    start = stated[0].start() if stated else 0
    preferred = stated + _asserted(_PREFERRED, text, start) + closing
    choices = preferred or _asserted(_IMPLIED, text)
    letter = _agreed(choices)
    if letter is None:
        return None
    choice = choices[-1]
    if not (reply.finished or _is_settled(choice) or _quotes_option(plain, letter, captions)):
        return None
    remarks = re.split(r"(?:not )?<|\bother\b", text[choice.end() :])[0]
    if not stated and _RETRACTION.search(remarks):
        return None
    # A mention of the other caption is an explanation if it comes in a later sentence, unless that
    # has a "but" or an "also". Before or beside a choice that is only implied, it leaves doubt.
    other = re.compile("<(B)>" if letter == "A" else "<(A)>")
    for mention in other.finditer(text, choice.end() if preferred else 0):
        sentence, clause = _context(mention)
        is_later = preferred or _SENTENCE_END.search(text, choice.start(), mention.start())
        is_explanation = is_later and not _CONTRAST.search(sentence)
        if not is_explanation and not re.search(_DENIAL, clause.lower()):
            return None
    return letter


def read_yes_no(reply: Reply) -> bool | None:
    """Return True for yes, False for no, or None if the reply does not commit to one."""
    # The paper's few-shot prompt asks for `<Yes>` or `<No>`, which may stand in any sentence.
    text = re.sub(r"(?i)<(yes|no)>", r"answer: \g<0>", _QUOTES.sub("", _plain(reply)))
    text = _YES_OR_NO.sub(lambda word: f"<{word[1].upper()}>", text)
    text = re.sub(r"<\w+> ?(?:or|and|/) ?(?:answer: )?<\w+>", "one of them", text)
    choices = _asserted(_STATED_YES_OR_NO, text)[-1:] or list(_IMPLIED_YES_OR_NO.finditer(text))
    word = _agreed(choices)
    if word is None or not (reply.finished or _is_settled(choices[-1])):
        return None
    return word == "YES"


def _plain(reply: Reply) -> str:
    """The reply without its hidden reasoning and markup, but with its quotation marks."""
    text = _MARKUP.sub("", _THINKING.sub("", reply.text)).replace("\u2019", "'")
    text = "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
    # The last word of a reply that was cut off is not to be trusted: "A" may begin "A dog".
    return text if reply.finished else re.sub(r"\w+$", "...", text)


def _mark_mentions(text: str, captions: tuple[str, str]) -> str:
    words = [re.findall(r"\w+", caption.lower()) for caption in captions]
    a, b = map(r"[^\w\n]+".join, words)
    # Compiling the pattern is slow, so a reply that is too short to quote a caption skips it.
    if a and b and a != b and len(text) >= min(len("".join(each)) for each in words):
        # A quotation must run to the end of its phrase, as one caption may be part of the other.
        ending = r"(?:[., ]+(?=[\"”*]+,? (?-i:[a-z]))|(?=[.,]? ?[\"”*]|[.!]?$|[.!] | is ))"
        text = re.sub(rf"(?im)\b(?:({a})|({b})){ending}", lambda m: "<A>" if m[1] else "<B>", text)
    text = re.sub(r"(?m)^ +| +(?= |$)", "", _QUOTES.sub("", text))
    text = re.sub(r"(?i)(^|answer: |answer is )([ab])\.?$", lambda m: m[0].upper(), text)
    text = re.sub(r"(?i)\bthe first (?:caption|option)\b", "<A>", text)
    text = re.sub(r"(?i)\bthe second (?:caption|option)\b", "<B>", text)
    # At the start of a line "(A)" is a label like "A.", unless it is the subject of a verb.
    text = re.sub(r"(?m)^\(?([AB])\)(?! (?:[a-z]+s|would|best|better)\b)", r"\1.", text)
    text = _LETTER.sub(lambda mention: f"<{_answer(mention)}>", text)
    # A letter with its own caption is one mention. "A or B" and a list of both are none.
    text = re.sub(r"(<[AB]>)[.:, (-]+\1\)?", r"\1", text)
    listed = r"<A>[.:].*\n[ -]*<B>(?=[.:].)|(?m:(?<!\w )<[AB]>\.?\n<[AB]>\.?$)"
    return re.sub(rf"<[AB]>(?:[.:, /(-]|or|and)+<[AB]>|{listed}", "both", text)


def _asserted(pattern: re.Pattern[str], text: str, start: int = 0) -> list[re.Match[str]]:
    """The matches that are not hedged or denied, unlike "if it is A" and "the wrong one is A"."""
    matches = []
    for match in pattern.finditer(text, start):
        sentence, clause = _context(match)
        if not _HEDGE.search(sentence) and not re.search(rf"(?<!<){_DENIAL}", clause.lower()):
            matches.append(match)
    return matches


def _context(match: re.Match[str]) -> tuple[str, str]:
    """The sentence and the clause around a match's answer, with any lead-in that ends in `:`."""
    start, end = match.span(match.lastindex or 0)
    before = _SENTENCE_END.split(re.sub(r":\s+<$", ": <", match.string[:start]))[-1]
    after = _SENTENCE_END.split(match.string[end:])[0]
    return before + after, _CLAUSE_END.split(before)[-1] + _CLAUSE_END.split(after)[0]


def _is_settled(choice: re.Match[str]) -> bool:
    """Whether a choice counts in a reply that was cut off, whose reasoning might have turned."""
    before = choice.string[: choice.start()]
    if re.search(r"(?i)final (?:answer|choice)", before[-6:] + choice[0]):
        return True
    # "A. This one says" may begin a review of both captions.
    begins_review = re.match(r"<[AB]>(?:[.,] |\W*$)", choice.string[choice.start() :])
    return not _SENTENCE_END.search(before) and not begins_review


def _quotes_option(text: str, letter: str, captions: tuple[str, str]) -> bool:
    """Whether the text opens with a letter and then that caption, as far as either goes."""
    said = re.findall(r"\w+", text.lower())
    option = re.findall(r"\w+", f"{letter} {captions['AB'.index(letter)]}".lower())
    shared = min(len(said), len(option))
    return shared > 2 and said[:shared] == option[:shared]


def _answer(match: re.Match[str]) -> str:
    return match[match.lastindex or 0].upper()


def _agreed(choices: list[re.Match[str]]) -> str | None:
    answers = set(map(_answer, choices))
    return answers.pop() if len(answers) == 1 else None
