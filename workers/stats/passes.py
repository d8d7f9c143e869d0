"""pass@k: the chance that at least one of k tries at a task passes."""

from collections.abc import Sequence
from math import comb


def pass_at(k: int, passed: Sequence[bool]) -> float:
    """Unbiased, from k or more tries: the share of all choices of k of them that hold a pass (Chen et al., 2021)."""
    tries = len(passed)
    failures = tries - sum(passed)
    return 1 - comb(failures, k) / comb(tries, k)
