"""The chaos run's nested parents. They are apart from work.py, whose many runners would pay for these imports."""

from dispatch import UNFINISHED, Child, Completed, Config, Failed, Spawned, Worker

BRANCHES = 3
LEAVES = {"a": [], "b": [], "c": [], "joined": ["a", "b", "c"], "last": ["joined"]}


class Tree(Worker[Config]):
    """Keeps two branches open, and wakes when either ends. A branch is a parent too, which waits for all its leaves."""

    coordinates = True

    def preflight(self, check):
        check.use_role("free")

    def submit(self, card):
        counts = card.child_counts()
        if counts.keys() - {"completed", *UNFINISHED}:
            return Failed("CHILD_FAILED", str(counts))
        completed = counts.get("completed", 0)
        common = {"params": card.params, "retries": 20, "backoff_ms": 50}
        if card.item == "branch":
            if completed == len(LEAVES):
                return Completed()
            return Spawned([Child(key, "free", after=after, **common) for key, after in LEAVES.items()])
        if completed == BRANCHES:
            return Completed()
        keys = map(str, range(min(completed + 2, BRANCHES)))
        return Spawned([Child(key, item="branch", **common) for key in keys], wake="any")

    poll = submit
