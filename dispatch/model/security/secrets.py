"""The one place that decides which variables hold secrets.

A value that is taken for a secret is refused in users' files and replaced in results, so a wrong guess does
harm either way. Logs and errors can afford to hide more, and use `doubtful_values` too.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote, urlsplit

URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/@]{1,500})(?=@)")
KNOWN_KEY = re.compile(
    r"\b(?:sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[abprs]-[\w-]{10,}|AKIA[0-9A-Z]{16}"
    r"|(?:hf|gsk|sk_live)_[A-Za-z0-9]{24,}|AIza[\w-]{35}|glpat-[\w-]{20,}|dsp_[0-9a-f]{64}"
    r"|(?<!-)eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,})"
)

# Shorter values, such as "true", occur in data by chance.
_SHORTEST = 6
_SHORTEST_IF_NAME_IS_VAGUE = 12
_SHORTEST_IN_A_SETTING = 20
_SHORTEST_IF_NAME_SAYS_NOTHING = 24
# A random value switches often between letters, digits and cases. "Mixtral-8x22B-Instruct-v0" does so four times.
_SWITCHES_OF_A_RANDOM_VALUE = 6


def _words(*choices: str) -> str:
    return "|".join(" ".join(choices).split())


_SURE_WORD = re.compile(
    rf"(?:{_words('SECRET PASSWORD PASSWD PASSPHRASE APIKEY')})(?:_|$)"
    rf"|(?:{_words('API ACCESS PRIVATE SIGNING ENCRYPTION LICENSE MASTER')})_KEYS?(?:_|$)"
)
_SECRET_WORD = re.compile(
    rf"{_SURE_WORD.pattern}|TOKEN(?:_|$)|(?<!BY)PASS$|_PWD?$"
    rf"|(?:^|_)(?:{_words('PASS CREDENTIALS? AUTH AUTHORIZATION COOKIE PAT')})(?:_|$)"
)
_KEY_WORD = re.compile(r"(?:^|_)KEY(?:_|$)")
# The last word says that the value is about a secret, or names something else altogether.
_DESCRIBES = re.compile(
    rf"(?:^|_)(?:{_words('FILE PATH DIR FOLDER HOME ROOT SOCK URL URI ENDPOINT BASE HOST DOMAIN EMAIL')}"
    rf"|{_words('NAME USER USERNAME ID ENV TYPE MODE METHOD HEADER PREFIX FIELD COLUMN LIMIT TTL VERSION')}"
    rf"|{_words('PROVIDER STRATEGY BACKEND SERVER ISSUER AUDIENCE SCOPES? SCHEME POLICY ARN LOCATION')}"
    rf"|{_words('ENCODING ALGORITHM HASHER EXPIRY LABEL ORG ORGANIZATION TENANT')}"
    rf"|{_words('INDEX COLLECTION DEPLOYMENT DATASET EXPERIMENT NAMESPACE TOPIC CLUSTER')}"
    rf"|{_words('MODEL BUCKET REGION PROJECT TABLE QUEUE BRANCH TAG IMAGE SHA COMMIT REVISION HASH')})$"
    rf"|(?:^|_)(?:{_words('SHARD SORT PARTITION PRIMARY FOREIGN CACHE ROUTING GROUP JOIN PUBLIC S3 OBJECT')})_KEY$"
    rf"|(?:^|_)(?:{_words('EOS BOS PAD UNK SEP MASK STOP')})_TOKEN$"
)
_WEBHOOK = re.compile(r"HOOK|(?:^|_)DSN$")
_PLACEHOLDER = re.compile(
    r"(?i:your[_ -]|no-?key|not[_ -]needed|lm-studio|change[_-]?me|placeholder)"
    r"|^(?:\$[A-Z_0-9]+|\$?\{\w+\}|<[\w -]+>|[\w-]*\.\.\.)$"
)
_IDENTIFIER = re.compile(r"[a-z]+(?:[_.:/][a-z]+)+(?:_v?\d+)?|[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})+")
_PLAIN_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[\d_.,]+")
_PATH = re.compile(r"(?:~|\.\.?|/[\w.-]+)/[\w./ -]+|[\w./-]+\.(?:json|pem|key|p12|txt|toml|ya?ml)")
_PASSPHRASE = re.compile(r"[A-Za-z]+(?:-[A-Za-z]+){3,}(?:-?\d+)?")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_LONG_WORD = re.compile(r"[A-Za-z0-9_-]{20,}")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{20}")
_SWITCH = re.compile(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z])")
# A name with its value, in a URL's query, a connection string or JSON.
_SETTING = re.compile(r'(?<!\w)([A-Za-z][\w-]{0,40})(?:=|": ?")(?=([^\s;&,"]{1,500}))')
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]+)")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----([A-Za-z0-9+/=\s\\]+)")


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
            shortest = _SHORTEST_IF_NAME_IS_VAGUE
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
        yield from filter(_looks_random, map(str.strip, value.split(",")))
    yield from _secrets_within(value)


def _is_secret(name: str, value: str, is_key: bool, is_named: bool) -> bool:
    if KNOWN_KEY.match(value) or "PRIVATE KEY-----" in value:
        return not is_placeholder(value)
    if not _can_be_a_password(value):
        return False
    if is_key:
        return True
    if _DESCRIBES.search(name):
        # SECRET_KEY_BASE ends in such a word, and still holds a secret.
        return bool(_SURE_WORD.search(name)) and _is_generated_key(value)
    if _SECRET_WORD.search(name):
        return True
    if _KEY_WORD.search(name):
        return len(value) >= _SHORTEST_IF_NAME_IS_VAGUE and not _IDENTIFIER.fullmatch(value)
    is_passphrase = len(value) >= _SHORTEST_IF_NAME_SAYS_NOTHING and bool(_PASSPHRASE.fullmatch(value))
    return is_named and (is_passphrase or _is_generated_key(value))


def _is_generated_key(value: str) -> bool:
    """By its look alone. A model's name is as long, but is made of words and numbers."""
    is_one_word = _BASE64.fullmatch(value) or not re.search(r"[\s/:,.]", value)
    return len(value) >= _SHORTEST_IF_NAME_SAYS_NOTHING and bool(is_one_word) and _looks_random(value)


def _looks_random(value: str) -> bool:
    if len(value) < _SHORTEST_IF_NAME_IS_VAGUE or _IDENTIFIER.fullmatch(value):
        return False
    return bool(_UNBROKEN.search(value)) or len(_SWITCH.findall(value)) >= _SWITCHES_OF_A_RANDOM_VALUE


def _can_be_a_password(value: str) -> bool:
    """Not a default such as "postgres" or "ollama", a number, a path or a template's placeholder."""
    is_short_word = len(value) < _SHORTEST_IF_NAME_IS_VAGUE and _PLAIN_WORD_OR_NUMBER.fullmatch(value)
    is_path = _PATH.fullmatch(value) and not (_BASE64.fullmatch(value) and _looks_random(value))
    return len(value) >= _SHORTEST and not (is_short_word or is_path or is_placeholder(value))


def _secrets_in_url(name: str, url: str, is_named: bool) -> Iterator[str]:
    found = URL_PASSWORD.search(url)
    password = unquote(found[2]) if found else ""
    if _can_be_a_password(password):
        yield password
    try:
        parts = urlsplit(url)
    except ValueError:
        return
    # Whoever knows a webhook's address can post to it.
    after_hook = f"{parts.hostname}{parts.path}".partition("hook")[2].partition("/")[2]
    is_webhook = _WEBHOOK.search(name) or (is_named and after_hook)
    if _SECRET_WORD.search(name) and not _DESCRIBES.search(name):
        yield url
    elif is_webhook and parts.path.strip("/") + parts.query:
        yield url
        yield from _LONG_WORD.findall(f"{parts.username}/{parts.path}?{parts.query}")


def _secrets_within(value: str) -> Iterator[str]:
    """Those that are part of a longer value, such as a connection string, a header or a service account."""
    yield from (key for key in KNOWN_KEY.findall(value) if not is_placeholder(key))
    yield from filter(_looks_random, _AUTHORIZATION.findall(value))
    for body in _PRIVATE_KEY.findall(value):
        yield from filter(_looks_random, body.replace("\\n", "\n").split())
    for written_name, setting in _SETTING.findall(value):
        name = _plain_name(written_name)
        setting = unquote(setting)
        if name.endswith(("PASSWORD", "PWD")):
            is_secret = _can_be_a_password(setting)
        else:
            is_long = len(setting) >= _SHORTEST_IN_A_SETTING and "://" not in setting
            is_secret = is_long and _is_secret(name, setting, is_key=name == "SIG", is_named=False)
        if is_secret:
            yield setting


def _plain_name(name: str) -> str:
    """As UPPER_CASE words, without the number of a second key."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).upper()
    return re.sub(r"(?:_BASE64|_?\d{1,3})$", "", words)
