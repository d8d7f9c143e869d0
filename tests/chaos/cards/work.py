"""The chaos run's cards. Each execution leaves a trail that does not go through the store."""

import json
import random
import secrets
import time
from pathlib import Path

# A card charges half of its price twice. Sums of these are exact in floating point.
PRICE_USD = 0.5


class Trail:
    def __init__(self, card):
        self.execution = secrets.token_hex(6)
        self._file = Path(card.params["folder"], "trail.jsonl")
        self.add(
            "start", run_id=card.run_id, path=card.path, attempt=card.attempt, found=card.checkpointed or 0
        )

    def add(self, step, **facts):
        with self._file.open("a") as trail:
            trail.write(
                json.dumps({"execution": self.execution, "step": step, "at": time.time(), **facts}) + "\n"
            )

    def spend_time(self, steps):
        for _ in range(steps):
            time.sleep(0.04)
            self.add("alive")


def work(card):
    """Charges, logs and checkpoints as an agent does."""
    trail = Trail(card)
    # A resumed card takes longer, so that a node which wakes late finds it still running elsewhere.
    trail.spend_time(30 if card.checkpointed else 0)
    for turn in range((card.checkpointed or 0) + 1, 3):
        trail.add("charging")
        card.charge(PRICE_USD / 2)
        trail.add("charged")
        card.checkpoint(turn)
        trail.add("saved", turn=turn)
        card.log(f"turn {turn}")
        trail.spend_time(random.Random(card.path).randint(1, 4))
    card.log(f"end of {trail.execution}")
    trail.add("done")
    return trail.execution


def dawdle(card):
    """Slow until the faults are over, so that the big run lasts as long as they do."""
    trail = Trail(card)
    trail.spend_time(0 if Path(card.params["folder"], "hurry").exists() else 20)
    trail.add("done")
    return trail.execution
