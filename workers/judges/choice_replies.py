"""Which options a reply chooses. Where it could be read in two ways it chooses both, and is then never right."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

from workers.base.answers import object_with
from workers.judges.choice_tasks import Option
from workers.pipelines.outputs import as_text

_ANSWER_KEYS = ("answer", "Answer", "final_answer", "choice")
# How far around a mark we look, beyond the length of the options. So time grows only with the reply's length.
_WINDOW_CHARS = 200

# LaTeX, Markdown and quotes.
_DECORATION = re.compile(
    r"\\(?:text|textbf|mathbf|mathrm)\b|\\[()\[\]]|[*`$\"“”{}]|(?<!\w)_++|(?<!_)_++(?!\w)|(?<!\w)['‘](\w[^'’\n]{0,80})['’](?!\w)"
)
_NOUN = r"(?:answer|choice|option|letter|ending)"
_VERB = r"(?:is|would be|must be|should be|will be)"
# What introduces a choice, with its strength.
_MARKS = [
    (2, re.compile(rf"\\boxed|<answer>|\bfinal {_NOUN}(?: {_VERB}\b|(?= ?[:=\n]))", re.I)),
    # GSM8K's mark. Before the last line, it is a heading in Markdown.
    (2, re.compile(r"^#### (?=.*\Z)", re.M)),
    (
        1,
        re.compile(
            rf"^[ #>-]*+(?:(?:the|my) )?(?:(?:correct|best) {_NOUN}|answer)(?= ?[:=\n-])", re.I | re.M
        ),
    ),
    (
        0,
        re.compile(
            rf"\b(?:(?:correct|best|right|my|likely|plausible) {_NOUN}|answer)(?: to \w+ question| here)?"
            rf"(?: {_VERB}\b|(?= ?:))|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)\b",
            re.I,
        ),
    ),
]
# In the last line of a reply that has no mark.
_CONCLUSION = re.compile(
    r"\b(?:so|therefore|thus|hence)[,:](?: it is| it's)?|\b(?:corresponds to|matches|which is)(?= option| choice)",
    re.I,
)
_IS_CORRECT = re.compile(r"(?<![\w'])\(?[A-Z]\)? is (?:the )?(?:correct|right|best)\b")
_BEFORE_NAME = re.compile(
    r"(?>[\s:=>#–—-](?!\d)|\s|(?:clearly|therefore|thus|definitely|probably|most likely|option|choice|letter)\b)*+",
    re.I,
)
_LABEL = re.compile(r"[(\[]{0,2}([A-Za-z]|\d\d?)(?![\w'’]|[.,-]\w)[)\]]{0,2}")
# A sign or a point that touches what follows belongs to it, as in "C. -2" and "C) .5".
_AFTER_LABEL = re.compile(r"(?>[ :,)(—]|[–-](?!\S)|\.(?!\d))*+")
# After a name that is no mere beginning of a phrase, as "A" is in "A dog" and "no" is in "no longer".
_ENDS = re.compile(
    r" ?(?:\Z|[\n<]|[.,](?!\d)|[;:!?()\[\]/&–—✓✔✅✗✘❌]|- |(?:because|since|as|is|and|or|which|but)\b)"
)
_ANOTHER = re.compile(
    r"^[ .),/&|+]*+(?:(?:and|or)\b)?|\b(?:or|maybe|perhaps|possibly|(?:could|might|may) (?:also )?be)\b"
)
_END_OF_CLAIM = re.compile(r"[.!?](?=\s|\Z)(?! (?:Or|Maybe|Perhaps)\b)|\n|\b(?:because|since|as)\b")
_DOUBT = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|if|whether|wrong|incorrect|unless|except|than|anything but)\b|n['’]t\b"
    r"|\b(?:unlikely|tempting|ruled? out|eliminated?|(?:might|may|could) think|(?:many|some) (?:assume|think))\b"
    r"|[✗✘❌]",
    re.I,
)
# In the sentence of a mark that is followed by "would be".
_SUPPOSITION = re.compile(r"\b(?:if|had)\b[^.!?\n]*\Z", re.I)
_REJECTED = re.compile(r"[ )]*+(?:is|are|seems)(?:n['’]t| not| wrong| incorrect| false| unlikely)\b")

# What a reply that goes through the options says of one, as in "B) Paris: this is incorrect."
_VERDICT = re.compile(
    r"[\s.:,;(—–-]*+(?P<subject>(?:this|that|it)(?: one| option| choice| answer)?(?: is|['’]s) )?"
    r"(?:(?P<right>correct|right|yes|the (?:correct |right )?answer|[✓✔✅])"
    r"|(?P<wrong>incorrect|wrong|not (?:correct|right)|[✗✘❌])|no|not (?:it|the (?:correct |right )?answer))"
    r"(?= ?(?:[^\w ]|\Z)| (?:because|since|as)\b)",
    re.I,
)
# After such an option, "this is incorrect" is said of the question's claim, and so confirms the choice.
_DENIAL = re.compile(
    r"(?:no|not (?:true|correct|valid)|false|untrue|incorrect|wrong|invalid|disagree)(?! ?\w|-\w)", re.I
)
# As in "Which statement is NOT true?", where a reply chooses an option by calling it wrong.
_WRONG = r"(?:incorrect|wrong|false|untrue)"
_CLAIM = r"(?:statement|claim|sentence|option|answer|choice|one)s?\b"
_ASKS_FOR_WRONG = re.compile(
    rf"\bwhich\b[^.?\n]{{0,200}}?\b(?:is|are)(?: {_WRONG}|(?: not|n['’]t) (?:true|correct))"
    r"(?=[.?:\n]|\Z| (?:about|regarding|concerning|of|for)\b)"
    rf"|\b(?:which\b[^.?\n]{{0,200}}?\bis|identify|select|choose|find|pick) (?:an?|the) {_WRONG} {_CLAIM}"
    r"|\b(?:true|correct),? except\b",
    re.I,
)
_CORRECTION = re.compile(
    r"\b(?:wait|actually|on second thought|correction|reconsider|(?:a|my) mistake)", re.I
)
_CLAUSE_START = re.compile(r".*(?:[.,;:!?\n]|\b(?:so|but|therefore|thus|hence)\b)", re.S)


# "wrong" may be said of an option's own claim, but "not the answer" only of choosing it.
_Verdict = Literal["right", "wrong", "not the answer"]


class _Statement(NamedTuple):
    position: int
    strength: int
    options: set[Option]
    # As in "If it asked for Italy, the answer would be C".
    is_supposed: bool


def chosen_options(reply: str, options: list[Option], question: str) -> set[Option]:
    """None, if it makes no choice that can be read."""
    stated = object_with(reply, *_ANSWER_KEYS)
    if answers := [as_text(stated[key]) for key in _ANSWER_KEYS if key in stated]:
        reply = " or ".join(answers)
    reader = _Reader(_plain(reply), options)
    return reader.marked() or reader.on_own_lines(question) or reader.concluded() or reader.in_one_sentence()


def _picked_by_verdict(verdicts: dict[int, _Verdict | None], question: str) -> list[int]:
    """The lines that a reply means, given which of them call their option right or wrong."""
    right = [line for line, verdict in verdicts.items() if verdict == "right"]
    wrong = [line for line, verdict in verdicts.items() if verdict == "wrong"]
    if len(wrong) != 1 or not _ASKS_FOR_WRONG.search(_plain(question)):
        return right
    # "Correct" may be said of an option's claim or of the choice. One of each does not show which.
    return right + wrong if len(right) == 1 else wrong


def _plain(text: str) -> str:
    text = _DECORATION.sub(r"\1", unicodedata.normalize("NFKC", text).replace("\\boxed", "\\boxed "))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


class _Reader:
    def __init__(self, reply: str, options: list[Option]) -> None:
        self._reply = reply
        self._options = options
        texts = {option: _plain(option.text).rstrip(".") for option in options}
        self._texts = {option: re.compile(re.escape(text), re.I) for option, text in texts.items() if text}
        self._window = _WINDOW_CHARS + 2 * max(map(len, texts.values()))

    def marked(self) -> set[Option]:
        """By "Answer: B" and the like. The strongest mark counts, with any that follow it."""
        statements = sorted(self._statements(), key=lambda each: each.position)
        statements = [each for each in statements if not each.is_supposed] or statements
        chosen: set[Option] = set()
        strength = -1
        position = 0
        for statement in statements:
            is_corrected = _CORRECTION.search(self._reply, position, statement.position)
            if is_corrected or statement.strength > strength:
                chosen, strength = set(), statement.strength
            chosen |= statement.options
            position = statement.position
        return chosen and chosen | self._second_thoughts(position)

    def on_own_lines(self, question: str) -> set[Option]:
        """By a first or a last line that starts with an option.

        A reply that goes through the options chooses by its verdicts on them. If it gives none, it chooses all.
        """
        lines = self._reply.split("\n")
        named = [self._named_at(line, is_marked=False) for line in lines]
        if len(lines) > 1 and _LABEL.fullmatch(lines[-1].rstrip(".")) and not _LABEL.fullmatch(lines[-2]):
            return named[-1] | (named[0] if _LABEL.fullmatch(lines[0].rstrip(".")) else set())
        if not (named[0] or named[-1]):
            return set()
        verdicts = {
            index: self._verdict_in(lines[index : index + 2]) for index, each in enumerate(named) if each
        }
        if any(verdicts.values()):
            named = [named[index] for index in _picked_by_verdict(verdicts, question)]
        return self._second_thoughts(0).union(*named)

    def concluded(self) -> set[Option]:
        """By a last line such as "Therefore, B." or "That is 4, which matches option B."."""
        line = self._reply.rpartition("\n")[2][-self._window :]
        if _DOUBT.search(line) or _CORRECTION.search(line):
            return set()
        named = [self._named_at(line[each.end() :], is_marked=False) for each in _CONCLUSION.finditer(line)]
        return set().union(*named)

    def in_one_sentence(self) -> set[Option]:
        """By "The capital is Paris." or "It is (B).", if that is all that the reply says."""
        reply = self._reply
        if len(reply) > self._window or re.search(r"\n|\?|(?<!\b[A-Z])[.!] ", reply) or _DOUBT.search(reply):
            return set()
        return self._mentioned_in(reply)

    def _second_thoughts(self, position: int) -> set[Option]:
        """As in "B. Wait, no. It is C."."""
        correction = _CORRECTION.search(self._reply, position)
        return self._mentioned_in(self._reply[correction.end() :][: self._window]) if correction else set()

    def _verdict_in(self, lines: list[str]) -> _Verdict | None:
        """Whether the option that the lines start with is called right or wrong. None if it is called neither."""
        text = _skip(_BEFORE_NAME, "\n".join(lines))
        named, length = self._name_at(text)
        verdict = _VERDICT.match(text, length)
        if verdict is None:
            return None
        # After a bare letter, as in "B. No", a short word may be the start of the option's own text.
        is_plain = verdict["subject"] or "correct" in verdict[0].lower() or not verdict[0][-1].isalpha()
        if _LABEL.fullmatch(text, 0, length) and not is_plain:
            return None
        if verdict["right"]:
            return "right"
        if any(_DENIAL.match(option.text) for option in named):
            return None
        return "wrong" if verdict["wrong"] else "not the answer"

    def _mentioned_in(self, text: str) -> set[Option]:
        chosen: set[Option] = set()
        end = 0
        for word in re.finditer(r"(?<!\S)\S", text):
            if word.start() >= end:
                named, length = self._name_at(text[word.start() :])
                chosen |= named
                end = word.start() + length
        return chosen

    def _statements(self) -> Iterator[_Statement]:
        marks = [
            (each.start(), each.end(), strength)
            for strength, mark in _MARKS
            for each in mark.finditer(self._reply)
        ]
        marks += [(each.start(), each.start(), 0) for each in _IS_CORRECT.finditer(self._reply)]
        for start, end, strength in marks:
            before = self._reply[max(start - _WINDOW_CHARS, 0) : start]
            clause = _CLAUSE_START.sub("", before, count=1)
            if _DOUBT.search(clause):
                continue
            named = self._named_at(self._reply[end : end + self._window], is_marked=True)
            if named and start == end:
                # As in "Either A or B is correct".
                named |= {
                    each for each in self._options if re.search(rf"\b{each.letter}\)? (?:or|and) ", clause)
                }
            if named:
                is_supposed = self._reply.endswith("would be", start, end) and _SUPPOSITION.search(before)
                yield _Statement(end, strength, named, bool(is_supposed))

    def _named_at(self, text: str, *, is_marked: bool) -> set[Option]:
        """The option that the text starts with, and any that the same claim offers as well."""
        text = _skip(_BEFORE_NAME, text)
        named, length = self._name_at(text)
        rest = text[length : length + self._window]
        if not named or _REJECTED.match(rest) or rest.startswith("?"):
            return set()
        if is_marked and re.match(r"[ )]*[✗✘❌]", rest):
            return set()
        if not is_marked and re.match(r" (?:is|as|which|but)\b", rest):
            # A line such as "B is a city in Spain" discusses an option.
            return set()
        end = _END_OF_CLAIM.search(rest)
        claim = rest[: end.start()] if end else rest
        for link in _ANOTHER.finditer(claim.replace(". Or", ", or").replace(". Maybe", ", maybe")):
            named |= self._name_at(_skip(_BEFORE_NAME, rest[link.end() :]))[0]
        return named

    def _name_at(self, text: str) -> tuple[set[Option], int]:
        """By letter, by text or by both, with the length of the name. A letter with another's text names two."""
        by_text, text_length = self._text_at(text)
        label = _LABEL.match(text)
        by_label = {each for each in self._options if label and label[1].upper() in (each.letter, each.label)}
        if not (label and by_label) or text_length > label.end():
            return by_text, text_length
        if label[1].isdigit() and by_text:
            return by_label | by_text, text_length
        after = _skip(_AFTER_LABEL, text[label.end() :])
        following, length = self._text_at(after)
        may_be_a_word = label[0] in ("A", "I") or label[0].islower()
        if following and not (may_be_a_word and text[label.end() :] == f" {after}" and by_label != following):
            both = by_label if by_label <= following else by_label | following
            return both, len(text) - len(after) + length
        if may_be_a_word and not _ENDS.match(text, label.end()):
            return set(), 0
        return by_label, label.end()

    def _text_at(self, text: str) -> tuple[set[Option], int]:
        """The longest, since one option's text may begin with another's. Case tells "Aa" from "AA"."""
        fits = {}
        for option, pattern in self._texts.items():
            if (found := pattern.match(text)) and _ENDS.match(text, found.end()):
                fits[option] = (found.end(), re.escape(found[0]) == pattern.pattern)
        best = max(fits.values(), default=(0, False))
        return {option for option, fit in fits.items() if fit == best}, best[0]


def _skip(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    return text[found.end() :] if found else text
