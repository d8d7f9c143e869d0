"""Where the links in workers' views lead."""

from dispatch.model.urls import card_url, run_url
from dispatch.views import Link


def link_url(link: Link, run_id: str) -> str:
    """Where a view's link leads from a page of this run."""
    run_id = link.run_id or run_id
    if not link.stage:
        return run_url(run_id, **link.query)
    return card_url(run_id, link.stage, "views" if link.view_only else "cards", **link.query)
