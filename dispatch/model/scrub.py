"""Keeps secrets out of what is stored or printed."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

REDACTED = "[REDACTED]"

# Replacing a short value such as "true" would damage data, so there is a least length, and a
# higher one for variables that only look secret.
_SHORTEST_NAMED = 6
_SHORTEST_GUESSED = 12
_SECRET_NAME = re.compile(r"((^|_)KEY|APIKEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/@]{1,500})(?=@)")

_CREDENTIAL_SHAPES = [
    # "Bearer of bad news" is prose: a token has a digit or a sign in it, or is too long for a word.
    re.compile(r"(?i)(\bbearer[ \t]+)(?=[a-z]*(?:[0-9_~+/=]|[.-]\w)|[a-z]{16})[\w.~+/=-]{4,}"),
    re.compile(r"(?i)(\bauthorization[\"']?\s{0,3}[:=]\s{0,3}[\"']?(?:bearer|basic|token)[ \t]+)[\w.~+/=-]+"),
    re.compile(
        r"(?i)((?:api[_-]?key|token|secret|password)[\"']?\s{0,3}[:=]\s{0,3}[\"']?)(?=[a-z_-]{0,99}\d)[\w.~+/=-]{8,}"
    ),
    re.compile(
        r"()\b(?:sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[abprs]-[\w-]{10,}|AKIA[0-9A-Z]{16})"
    ),
    re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"),
    _URL_PASSWORD,
]


def scrub_credentials(text: str) -> str:
    """Hide text that is shaped like a credential. For goals, instructions, logs and errors."""
    for shape in _CREDENTIAL_SHAPES:
        text = shape.sub(rf"\1{REDACTED}", text)
    return text


def looks_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


class Scrubber:
    """Hides the values of the named variables, and of those whose names say that they are secret."""

    def __init__(self, environment: Mapping[str, str], named: Iterable[str] = ()) -> None:
        values = {
            value for name in named if len(value := environment.get(name, "").strip()) >= _SHORTEST_NAMED
        }
        guessed = [value.strip() for name, value in environment.items() if looks_secret(name)]
        guessed += [
            unquote(found[2]) for value in environment.values() if (found := _URL_PASSWORD.search(value))
        ]
        values |= {value for value in guessed if len(value) >= _SHORTEST_GUESSED}
        # Logs are scrubbed line by line, so each line of a long secret is one too.
        values |= {line for value in values for line in value.splitlines() if len(line) >= _SHORTEST_GUESSED}
        spellings = {
            form
            for value in values
            for form in (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._spellings:
            text = text.replace(secret, REDACTED)
        return text

    def prose(self, text: str) -> str:
        return scrub_credentials(self.text(text))

    def content(self, content: bytes) -> bytes:
        for secret in self._spellings:
            content = content.replace(secret.encode(errors="surrogateescape"), REDACTED.encode())
        return content

    def data(self, value: Any) -> Any:
        if not self._spellings:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.data(key): self.data(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(inner) for inner in value]
        return value
