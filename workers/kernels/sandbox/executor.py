"""From a candidate and points to a Gram matrix."""

import json

import numpy as np
from numpy.typing import ArrayLike

from dispatch import BadInput
from workers.kernels.arrays import Array
from workers.kernels.candidates.source_rules import BANNED_CALLS, ENTRIES, LIBRARIES
from workers.kernels.data.datasets import MAX_POINTS
from workers.kernels.maths.trees import TreeBuilder
from workers.kernels.policies import Limits
from workers.kernels.records import CandidateBundle
from workers.kernels.sandbox import warm
from workers.kernels.sandbox.assembly import assemble

# Room for points to predict at, beside the largest dataset.
MAX_NEW_POINTS = 1000
_MAX_GRAM_POINTS = MAX_POINTS + MAX_NEW_POINTS
_LEAST_ARRAY_BYTES = 64 << 20


class KernelExecutor:
    """Runs a candidate's code in a fork of a warm process, and assembles the Gram matrix outside it.

    With `sandbox`, that process is under bubblewrap wherever bubblewrap works. `isolation` says what is in force.
    """

    def __init__(self, limits: Limits | None = None, *, sandbox: bool = True) -> None:
        self.limits = limits or Limits()
        self._sandbox = sandbox
        self._last_reply: tuple[object, warm.Reply] | None = None

    @property
    def isolation(self) -> warm.Isolation:
        return warm.best_isolation() if self._sandbox else warm.Isolation(None, "it is turned off")

    def gram(self, candidate: CandidateBundle, x: ArrayLike, *, separately: bool = False) -> Array:
        """The n by n matrix of n by d points. Raises KernelFailure if the candidate gives none.

        `separately` runs the code in a fork of another process, which was started on its own.
        """
        points = np.ascontiguousarray(x, np.float64)
        if points.ndim != 2 or not points.size:
            raise BadInput(f"a Gram matrix needs n by d points, not an array of shape {points.shape}")
        if len(points) > _MAX_GRAM_POINTS:
            raise BadInput(
                f"{len(points):,} points are more than the limit of {_MAX_GRAM_POINTS:,} in one matrix"
            )
        array_bytes = max(8 * len(points) ** 2, _LEAST_ARRAY_BYTES)
        part = self._run_program(candidate, points, separately, array_bytes)
        return assemble(candidate, part, points, TreeBuilder(array_bytes, self.limits.cpu_seconds))

    def _run_program(
        self, candidate: CandidateBundle, x: Array, separately: bool, array_bytes: int
    ) -> warm.Reply:
        if candidate.is_plain_tree:
            return warm.Reply(candidate.parameters["tree"], [])
        request: warm.ProgramCall = {
            "source": candidate.source,
            "entry": ENTRIES[candidate.contract].name,
            "parameters": json.dumps(candidate.parameters),
            "banned": BANNED_CALLS,
            "libraries": LIBRARIES,
        }
        host = warm.host(self.isolation.bubblewrap, separately)
        if candidate.contract not in ("closure", "spectral"):
            return host.call(request, x, self.limits, array_bytes)
        # These two contracts never see the points, so one reply serves for all points of a dimension.
        no_points = x[:0]
        if separately:
            return host.call(request, no_points, self.limits, array_bytes)
        key = (request, x.shape[1])
        # It is read only once, because another thread may replace it.
        last = self._last_reply
        if last is not None:
            last_key, reply = last
            if last_key == key:
                return reply
        reply = host.call(request, no_points, self.limits, array_bytes)
        self._last_reply = key, reply
        return reply
