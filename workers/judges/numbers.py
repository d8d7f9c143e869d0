"""Finds the number that a text gives as its answer. Standard library only."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Context, DecimalException
from fractions import Fraction

# These turn typographic signs, LaTeX and Markdown into the plain spelling that _NUMBER reads.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"[−–]", "-"),
        # A separator of thousands, as in "1{,}000" and "1 000".
        (r"\{,\}|,\\!|(?<=\d)(?:\\[,; ]|[ \u00a0\u2009\u202f])(?=\d{3}(?![\d/]))", ","),
        # A minus sign that stands apart from its number, as in "= - 5".
        (r"(?<=[={]) ?- (?=[\d$\\])", "-"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\([$%])", r"\1"),
        (r"\\(?:text|textbf|mathrm|mathbf|mbox) ?\{([^{}]*+)\}", r"\1"),
        # Layout commands, the brackets around a formula, and bold marks. "2**3" is a power, which comes last.
        (r"\\(?:left|right|displaystyle)\b|\\[!()\[\]]|\*\*(?!\d)|(?<!\d)\*\*", ""),
        (r"\\[,; ]|[\u00a0\u2009\u202f]", " "),
        (r"(?<=\d)\*\*", "^"),
    ]
]
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_CURRENCY = r"(?:[$€£¥₹₩₽]|(?:US\$|USD|EUR|GBP|Rs\.?)[ ]?)"
# Digits with any decimals, and with separators in Western groups (1,234,567) or Indian ones (12,34,567).
_PLAIN = r"(?:(?:(?!0)\d{1,3}(?:,\d{2}(?=,)){0,6}(?:,\d{3})+(?!\d)|\d++)(?:\.\d++)?|\.\d++)"
_NUMBER = re.compile(
    rf"""
    # Matched so that their digits are not read: a unit's power, a name such as CO2, and a root.
    (?P<name> [A-Za-z](?:[\^_]\{{?-?\d++|\d++) )
    | (?P<root> (?:\\sqrt(?:\[\d\])?|sqrt|√)[ {{(]*+\d++[}})]?(?:\}}\{{\d++\}}|/\d++)? )
    # A dash after a word or a number, as in "3-5", is no minus sign.
    | (?P<minus> (?<![A-Za-z\d)%-])-{_CURRENCY}? | {_CURRENCY}- | \b[Nn]egative\ {_CURRENCY}? )?{_CURRENCY}?
    (?:
        # A fraction in LaTeX or as one character, or a mixed number such as "2 1/2".
        (?:(?P<whole>\d++)\ ?)?
        (?: \\frac(?P<latex>\{{-?{_PLAIN}\}}\{{-?{_PLAIN}\}}|\d\d) | (?P<vulgar>[¼-¾⅐-⅞]) )
        | (?P<mixed>\d++)\ (?P<proper>\d{{1,3}}/\d++)
        # Any other number, perhaps with a divisor or a power.
        | (?P<digits>{_PLAIN}(?:[eE][-+]?\d{{1,4}}(?!\d))?)
        (?:
            \ ?/\ ?(?P<divisor>{_PLAIN})
            | (?P<times_ten>\ ?(?:[x×*·]|\\times|\\cdot)\ ?10)?\^[{{(]?(?P<power>[-+]?\d{{1,4}}(?![\d/]))[}})]?
        )?
    )
    (?: \ ?(?P<percent>%|per\ ?cent\b) | \ (?P<scale>{"|".join(_SCALES)})\b | \ ?(?P<pi>π|\\pi\b) )?
    """,
    re.VERBOSE,
)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_MARK = re.compile(r"####|^[ #]*+answer ?:|\bfinal answer(?: is)?:?", re.IGNORECASE | re.MULTILINE)
_LONGEST_MARKED = 200
_NEXT_SENTENCE = re.compile(r"\. (?=[A-Z])")
# What may follow a number that stands alone: its unit, and a remark in brackets.
_UNIT = re.compile(
    r"(?:(?: (?![A-Z][a-z])|(?=°|\^\{?\\circ|[^\W\d]{2}))(?>[^\W\d]|[ /°²³'-]|\^\{?(?:\\circ|\d)\}?)*+)?"
    r"[ $€£]*+(?:\(.*\))?[ $.!]*+"
)
_LABEL = re.compile(r"[^\d:=]*+[:=]")
# Enough for any float, and small enough for quick arithmetic.
_DECIMALS = Context(prec=1000, Emin=-9999, Emax=9999)


@dataclass(frozen=True)
class Number:
    # Of a percentage, the number before the sign.
    value: Fraction
    is_percent: bool
    written: str


def answer_number(text: str) -> Number | None:
    """The last number that is marked as the answer, or else the last number."""
    text = _respelt(text)
    marked = _last_marked(text)
    if marked is not None:
        return _alone(marked)
    last = _last(found for found in _NUMBER.finditer(text) if not found["name"])
    return _read(last) if last else None


def reference_number(text: str) -> Number | None:
    """The marked number, or the one that stands alone on the last line. Among others, none is guessed at."""
    text = _respelt(text)
    marked = _last_marked(text)
    if marked is not None:
        return _alone(marked)
    *working, last_line = text.strip().split("\n")
    if label := _LABEL.match(last_line):
        return _alone(last_line[label.end() :])
    return None if working else _alone(last_line)


def _last(matches: Iterable[re.Match[str]]) -> re.Match[str] | None:
    kept = deque(matches, maxlen=1)
    return kept[0] if kept else None


def _respelt(text: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def _last_marked(text: str) -> str | None:
    """What the last box holds, or what follows a later mark if it is a number. `#### Step 2` is a heading."""
    box = _last(_BOX.finditer(text))
    for mark in reversed(list(_MARK.finditer(text, box.end() if box else 0))):
        following = text[mark.end() : mark.end() + _LONGEST_MARKED].lstrip().partition("\n")[0]
        # "#### 2. Add them" is a heading too.
        sentence = following if mark[0] == "####" else _NEXT_SENTENCE.split(following, maxsplit=1)[0]
        if _alone(sentence):
            return sentence
    return _box_content(text[box.end() :]) if box else None


def _box_content(after_opening: str) -> str | None:
    """None if the box is never closed."""
    depth = 1
    for brace in re.finditer("[{}]", after_opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            # In "x = 5" or "2 + 3 = 5", only the result counts.
            return re.split(r"=|\\approx|≈", after_opening[: brace.start()])[-1]
    return None


def _alone(text: str) -> Number | None:
    """The number, if the text holds nothing else except its unit or a remark in brackets."""
    text = text.strip().lstrip("+")
    found = _NUMBER.match(text)
    if not found and text.startswith("$"):
        # This dollar sign opens a formula, and is no currency.
        found = _NUMBER.match(text, 1)
    if found and _UNIT.fullmatch(text, found.end()):
        return _read(found)
    return None


def _read(found: re.Match[str]) -> Number | None:
    if found["name"] or found["root"] or found["pi"]:
        return None
    with suppress(ZeroDivisionError, DecimalException):
        value = _magnitude(found) * _SCALES.get(found["scale"], 1)
        return Number(-value if found["minus"] else value, bool(found["percent"]), found[0])
    return None


def _magnitude(found: re.Match[str]) -> Fraction:
    whole = _exact(found["whole"] or found["mixed"] or "0")
    if found["vulgar"]:
        return whole + Fraction(unicodedata.numeric(found["vulgar"])).limit_denominator(10)
    if fraction := found["latex"] or found["proper"]:
        # In "\frac12", each digit is one part.
        parts = fraction if fraction.isdecimal() else re.findall(r"[^{}/]+", fraction)
        numerator, denominator = map(_exact, parts)
        return whole + numerator / denominator
    value = _exact(found["digits"])
    if found["times_ten"]:
        return value * _exact(f"1e{found['power']}")
    if found["power"]:
        # Decimals have a bounded size, so that a huge power fails at once instead of taking minutes.
        base = _DECIMALS.divide(value.numerator, value.denominator)
        return Fraction(_DECIMALS.power(base, int(found["power"])))
    return value / _exact(found["divisor"] or "1")


def _exact(written: str) -> Fraction:
    return Fraction(_DECIMALS.create_decimal(written.replace(",", "")))
