"""Tells when nodes run other versions than each other, or than this machine has installed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from dispatch import versions
from dispatch.model.errors import listed
from dispatch.model.views.fleet import NodeView

_HERE = "this machine"
_MOST_NAMED = 3


def mismatches(nodes: Sequence[NodeView]) -> list[str]:
    """One line for Dispatch, and for each plug-in, that is in use at several versions.

    Nodes may well differ in Python, and in which plug-ins they have. One that drains takes no new work.
    """
    taking_work = {f"node {node.id}": node.versions for node in nodes if not node.draining}
    if not taking_work:
        return []
    places: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for place, installed in ({_HERE: versions.versions()} | taking_work).items():
        for name, version in installed.items():
            places[name][version].append(place)
    return [_line(name, found) for name, found in places.items() if len(found) > 1 and name != "python"]


def _line(name: str, places_by_version: Mapping[str, list[str]]) -> str:
    where = ", but ".join(
        f"{version} on {listed(places, _MOST_NAMED)}" for version, places in places_by_version.items()
    )
    return f"{name} is {where}. Install one version everywhere, and restart the nodes."
