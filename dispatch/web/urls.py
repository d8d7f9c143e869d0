"""The addresses of pages, for the templates."""

from urllib.parse import quote, urlencode

from dispatch.views import Link


def with_query(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def run_url(run_id: str, tab: str = "", /, **query: object) -> str:
    return with_query(f"/runs/{_quoted(run_id, '')}/{tab}".removesuffix("/"), **query)


def card_url(run_id: str, stage: str, tab: str = "cards", /, **query: object) -> str:
    return run_url(run_id, f"{tab}/{_quoted(stage, '/')}", **query)


def link_url(link: Link, run_id: str) -> str:
    """Where a view's link leads from a page of this run."""
    run_id = link.run_id or run_id
    return card_url(run_id, link.stage, **link.query) if link.stage else run_url(run_id, **link.query)


def _quoted(text: str, safe: str) -> str:
    return quote(text, safe=safe, errors="replace")
