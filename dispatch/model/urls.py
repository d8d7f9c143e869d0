"""The addresses of the web board's pages, which webhooks name too."""

from urllib.parse import quote, urlencode

BOARD_PORT = 8770


def with_query(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def run_url(run_id: str, tab: str = "", /, **query: object) -> str:
    return with_query(f"/runs/{_quoted(run_id, '')}/{tab}".removesuffix("/"), **query)


def card_url(run_id: str, stage: str, tab: str = "cards", /, **query: object) -> str:
    return run_url(run_id, f"{tab}/{_quoted(stage, '/')}", **query)


def _quoted(text: str, safe: str) -> str:
    return quote(text, safe=safe, errors="replace")
