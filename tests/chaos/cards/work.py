"""The chaos run's cards. Each execution leaves a trail that does not go through the store."""

import json
import os
import random
import secrets
import time
from pathlib import Path


def work(card):
    execution = secrets.token_hex(6)

    def leave_trail(done=False):
        step = {
            "execution": execution,
            "path": card.path,
            "pid": os.getpid(),
            "at": time.time(),
            "done": done,
        }
        with Path(card.params["trail"]).open("a") as trail:
            trail.write(json.dumps(step) + "\n")

    leave_trail()
    # A resumed card takes longer, so that a node which wakes late finds it still running elsewhere.
    steps = 30 if card.checkpointed else random.Random(card.path).randint(1, 8)
    card.checkpoint(True)
    for _ in range(steps):
        time.sleep(0.04)
        leave_trail()
    leave_trail(done=True)
    return execution
