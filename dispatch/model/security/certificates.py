"""What to do about a server's certificate that was refused. Runners import this: standard library only."""

import re
from collections.abc import Iterator

# OpenSSL's words, which Python's clients and libpq pass on.
_REFUSED = re.compile(r"certificate[ _]verify[ _]failed", re.IGNORECASE)
_OTHER_NAME = re.compile(r"(?:hostname|IP address) mismatch", re.IGNORECASE)
_OUT_OF_DATE = re.compile(r"certificate (?:has expired|is not yet valid)")
_ADVICE_STARTS = "The server's certificate is"
_MOST_CAUSES = 20


def with_certificate_advice(message: str, error: BaseException, setting: str = "SSL_CERT_FILE") -> str:
    """The message about an error, with the cure added if a refused certificate is among its causes.

    Clients hide that behind words such as "Connection error." `setting` is where an authority's file is named.
    """
    refusal = next(filter(_REFUSED.search, map(str, _causes(error))), None)
    if refusal is None or _ADVICE_STARTS in message:
        return message
    # This library brings authorities of its own, and reads another variable.
    if any(type(cause).__module__.startswith("requests.") for cause in _causes(error)):
        setting = "REQUESTS_CA_BUNDLE"
    return f"{message.rstrip('.')}. {_ADVICE_STARTS} {_fault_and_cure(refusal, setting)}"


def _fault_and_cure(refusal: str, setting: str) -> str:
    if _OTHER_NAME.search(refusal):
        return "for another name: use that name in the URL."
    if _OUT_OF_DATE.search(refusal):
        return "out of date: renew it, or correct this machine's clock."
    return f"not trusted. If a private authority signed it, give the full path of its file in {setting}."


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    # A chain of causes may form a ring.
    for _ in range(_MOST_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__
