"""The one place that decides which variables hold secrets.

A value that is taken for a secret is refused in users' files and replaced in results, so a wrong guess does
harm either way. Logs and errors can afford to hide more, and use `doubtful_values` too.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote, urlsplit

URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/@]{1,500})(?=@)")
KNOWN_KEY = re.compile(
    r"\b(?:sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[abprs]-[\w-]{10,}|AKIA[0-9A-Z]{16})"
)

# Shorter values, such as "true", occur in data by chance.
_SHORTEST = 6
_SHORTEST_UNSURE = 12
_SHORTEST_UNEXPLAINED = 24


def _words(*choices: str) -> str:
    return "|".join(" ".join(choices).split())


_SECRET_WORD = re.compile(
    rf"(?:{_words('TOKEN SECRET PASSWORD PASSWD PASSPHRASE APIKEY')})(?:_|$)"
    rf"|(?:^|_)(?:{_words('PASS CREDENTIALS? AUTH COOKIE PAT')})(?:_|$)|_PWD?$"
    rf"|(?:{_words('API ACCESS PRIVATE SIGNING ENCRYPTION LICENSE MASTER')})_KEY(?:_|$)"
)
_KEY_WORD = re.compile(r"(?:^|_)KEY(?:_|$)")
# The last word says that the value is about a secret, or names something else altogether.
_DESCRIBES = re.compile(
    rf"(?:^|_)(?:{_words('FILE PATH DIR FOLDER HOME ROOT SOCK URL URI ENDPOINT BASE HOST DOMAIN EMAIL')}"
    rf"|{_words('NAME USER ID ENV TYPE MODE METHOD HEADER PREFIX FIELD COLUMN LIMIT TTL VERSION')}"
    rf"|{_words('MODEL BUCKET REGION PROJECT TABLE QUEUE BRANCH TAG IMAGE SHA COMMIT REVISION HASH')})$"
    rf"|(?:^|_)(?:{_words('SHARD SORT PARTITION PRIMARY FOREIGN CACHE ROUTING GROUP JOIN PUBLIC S3 OBJECT')})_KEY$"
    rf"|(?:^|_)(?:{_words('EOS BOS PAD UNK SEP MASK STOP')})_TOKEN$"
)
_WEBHOOK = re.compile(r"HOOK|(?:^|_)DSN$")
_PLACEHOLDER = re.compile(
    r"(?i)your[_ -]|no-?key|not[_ -]needed|lm-studio|change[_-]?me|placeholder|^\$\{?\w+\}?$"
)
_IDENTIFIER = re.compile(r"[a-z]+(?:[_.][a-z]+)+")
_RANDOM = re.compile(r"[A-Za-z0-9_-]{20,}")


def looks_secret(name: str) -> bool:
    """Whether a variable's or a setting's name alone suggests a secret."""
    name = _plain_name(name)
    return bool(_SECRET_WORD.search(name) or _KEY_WORD.search(name)) and not _DESCRIBES.search(name)


def is_placeholder(value: str) -> bool:
    """Such as what a template's .env holds, or a local server takes for a key."""
    return bool(_PLACEHOLDER.search(value))


def secret_values(
    variables: Iterable[tuple[str, str]], keys: Collection[str] = (), named: Collection[str] = ()
) -> dict[str, str]:
    """Each secret, with the name of its variable.

    `keys` are the variables that workers declared secret, and `named` those that a role or .env lists.
    """
    return {
        secret: name
        for name, value in variables
        for secret in _secrets_in(_plain_name(name), value.strip(), name in keys, name in named)
    }


def doubtful_values(
    variables: Iterable[tuple[str, str]], keys: Collection[str] = (), named: Collection[str] = ()
) -> set[str]:
    """Values that may be secrets, though they may as well be words that data holds."""
    found = set()
    for name, written in variables:
        value = written.strip()
        if name in keys or looks_secret(name):
            shortest = _SHORTEST
        elif name in named and not _DESCRIBES.search(_plain_name(name)) and not value.startswith("/"):
            shortest = _SHORTEST_UNSURE
        else:
            continue
        if len(value) >= shortest:
            found.add(value)
    return found


def _secrets_in(name: str, value: str, is_key: bool, is_named: bool) -> Iterator[str]:
    if "://" in value:
        yield from _secrets_in_url(name, value, is_named)
    elif _is_secret(name, value, is_key, is_named):
        yield value


def _is_secret(name: str, value: str, is_key: bool, is_named: bool) -> bool:
    if KNOWN_KEY.match(value) or "PRIVATE KEY-----" in value:
        return not is_placeholder(value)
    if is_key or (_SECRET_WORD.search(name) and not _DESCRIBES.search(name)):
        return _can_be_a_password(value)
    if _DESCRIBES.search(name) or not _can_be_a_password(value) or _IDENTIFIER.fullmatch(value):
        return False
    if _KEY_WORD.search(name):
        return len(value) >= _SHORTEST_UNSURE
    is_one_long_word = len(value) >= _SHORTEST_UNEXPLAINED and not re.search(r"[\s/:,.]", value)
    return is_named and is_one_long_word


def _can_be_a_password(value: str) -> bool:
    """Not a default such as "postgres" or "ollama", a number, a path or a template's placeholder."""
    is_short_word = len(value) < _SHORTEST_UNSURE and (value.isalpha() or value.isdigit())
    is_path = value.startswith(("/", "./", "~/")) and bool(re.search(r"\.\w{1,5}$", value))
    return len(value) >= _SHORTEST and not (is_short_word or is_path or is_placeholder(value))


def _secrets_in_url(name: str, url: str, is_named: bool) -> Iterator[str]:
    if (found := URL_PASSWORD.search(url)) and _can_be_a_password(password := unquote(found[2])):
        yield password
    try:
        parts = urlsplit(url)
    except ValueError:
        return
    # Whoever knows a webhook's address can post to it.
    is_webhook = _WEBHOOK.search(name) or "hook" in f"{parts.hostname}{parts.path}"
    if _SECRET_WORD.search(name) and not _DESCRIBES.search(name):
        yield url
    elif is_webhook and (is_named or _WEBHOOK.search(name)) and parts.path.strip("/") + parts.query:
        yield url
        yield from _RANDOM.findall(f"{parts.username}/{parts.path}?{parts.query}")
    for pair in parts.query.split("&"):
        parameter, _, value = pair.partition("=")
        if (looks_secret(parameter) or parameter == "sig") and _RANDOM.search(value):
            yield unquote(value)


def _plain_name(name: str) -> str:
    return name.upper().replace("-", "_")
