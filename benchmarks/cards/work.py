"""The functions that benchmark cards call. They have a folder to themselves, as that is their snapshot."""

import time


def sleep(card):
    if seconds := card.params.get("seconds"):
        time.sleep(seconds)
    return card.item


def act(card):
    """Like an agent of three turns, which pays for each and saves its place."""
    for turn in range(3):
        time.sleep(card.params["seconds"] / 3)
        card.charge(0.001)
        card.checkpoint({"turn": turn})
    return card.item
