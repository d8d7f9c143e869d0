"""The functions that benchmark cards call. They have a folder to themselves, as that is their snapshot."""

import time


def sleep(card):
    if seconds := card.params.get("seconds"):
        time.sleep(seconds)
    return card.item
