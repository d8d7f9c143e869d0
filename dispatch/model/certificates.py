"""What to do about a server's certificate that was refused. Runners import this: standard library only."""

import re

# OpenSSL's words, which Python's clients and libpq pass on.
_REFUSED = re.compile(r"certificate[ _]verify[ _]failed", re.IGNORECASE)
_OTHER_NAME = re.compile(r"(?:hostname|IP address) mismatch", re.IGNORECASE)
_OUT_OF_DATE = re.compile(r"certificate (?:has expired|is not yet valid)")


def certificate_advice(error_text: str, setting: str = "SSL_CERT_FILE") -> str | None:
    """The cure, if the text says that a certificate was refused. `setting` is where an authority's file is named."""
    if not _REFUSED.search(error_text):
        return None
    if _OTHER_NAME.search(error_text):
        return "The server's certificate is for another name: use that name in the URL."
    if _OUT_OF_DATE.search(error_text):
        return "The server's certificate is out of date: renew it, or correct this machine's clock."
    return f"The server's certificate is not trusted. If a private authority signed it, name its file in {setting}."
