"""Reads the trail that the cards left outside the store."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Execution:
    id: str
    attempt: int
    start: float
    # The checkpoint that it began with, and the last one that the store confirmed to it.
    found: int
    saved: int = 0
    last_seen: float = 0
    steps: Counter = field(default_factory=Counter)


def read_trail(file):
    """The executions by run and path, in the order of their starts."""
    by_id, by_card = {}, defaultdict(lambda: defaultdict(list))
    for line in map(json.loads, file.read_text().split("\n")[:-1]):
        name = line["execution"]
        if line["step"] == "start":
            by_id[name] = Execution(name, line["attempt"], line["at"], line["found"])
            by_card[line["run_id"]][line["path"]].append(by_id[name])
        execution = by_id[name]
        execution.last_seen = line["at"]
        execution.saved = line.get("turn", execution.saved)
        execution.steps[line["step"]] += 1
    return by_card


def most_at_once(executions):
    running = most = 0
    # At equal times a start comes first, so that an execution seen only once still counts.
    starts = [(each.start, False) for each in executions]
    ends = [(each.last_seen, True) for each in executions]
    for _, is_end in sorted(starts + ends):
        running += -1 if is_end else 1
        most = max(most, running)
    return most
