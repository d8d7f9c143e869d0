"""Kernaut's checks, in its order and on its random inputs, so that a candidate gets the same tier."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from workers.kernels.arrays import Array
from workers.kernels.candidates.source_rules import ENTRIES, source_problems
from workers.kernels.policies import VerificationPolicy
from workers.kernels.records import CandidateBundle, Check, EvidenceRecord, KernelFailure
from workers.kernels.sandbox.executor import KernelExecutor

PSD_TOLERANCE = 1e-8
_MOST_POINTS_IN_A_FORK = 200
_ROUNDING = 1e-13
_RELATION_TOLERANCE = 1.1e-7
_TIER_ON_FAILURE = {
    "source_shape": None,
    "execution": None,
    "randomized_psd": 0,
    "contract_wrapper": 1,
    "contract_conformance": 1,
}


class Defects(NamedTuple):
    """How far a matrix is from being symmetric and positive semi-definite, and the scale to judge that by."""

    least_eigenvalue: float
    asymmetry: float
    largest_entry: float


def verify(
    candidate: CandidateBundle, executor: KernelExecutor, policy: VerificationPolicy
) -> EvidenceRecord:
    checks = []
    for check in _checks(candidate, executor, policy):
        checks.append(check)
        if not check.passed:
            break
    return EvidenceRecord(
        candidate_id=candidate.candidate_id,
        tier=2 if checks[-1].passed else _TIER_ON_FAILURE[checks[-1].name],
        accepted=checks[-1].passed,
        checks=checks,
        contract=candidate.contract,
        implementation_digest=candidate.implementation_digest,
        isolation=str(executor.isolation),
    )


def failed_check(name: str, failure: KernelFailure) -> Check:
    metrics = {"out_of_time": True} if failure.out_of_time else {}
    return Check(name=name, passed=False, detail=str(failure), metrics=metrics)


def defects(gram: Array) -> Defects:
    with np.errstate(all="ignore"):
        eigenvalues = np.linalg.eigvalsh(gram / 2 + gram.T / 2)
        return Defects(float(eigenvalues[0]), float(np.abs(gram - gram.T).max()), float(np.abs(gram).max()))


def _checks(
    candidate: CandidateBundle, executor: KernelExecutor, policy: VerificationPolicy
) -> Iterator[Check]:
    """Each is made only once those before it have passed."""
    problems = source_problems(candidate.source, candidate.contract)
    detail = "; ".join(problems[:20]) or f"{ENTRIES[candidate.contract].name} follows the source rules"
    yield Check(name="source_shape", passed=not problems, detail=detail)

    rng = np.random.default_rng(policy.seed)
    started = time.monotonic()
    measured = []
    try:
        for dimension in policy.dimensions:
            trials = rng.normal(size=(policy.trials, policy.points_per_trial, dimension))
            measured += [defects(gram) for gram in _grams_of(trials, candidate, executor)]
    except KernelFailure as failure:
        yield failed_check("execution", failure)
        return
    detail = f"{len(measured)} Gram matrices, in dimension {', '.join(map(str, policy.dimensions))}"
    yield Check(
        name="execution", passed=True, detail=detail, metrics={"runtime_seconds": time.monotonic() - started}
    )

    yield _psd_check(measured)

    if candidate.contract == "unverified":
        yield Check(
            name="contract_wrapper", passed=False, detail="a free-form matrix can be scored, but not accepted"
        )
    yield _conformance(candidate, executor, policy, rng)
    yield Check(
        name="contract_interpreter", passed=True, detail=f"trusted code builds the {candidate.contract}"
    )


def _psd_check(measured: list[Defects]) -> Check:
    eigenvalue = min(each.least_eigenvalue for each in measured)
    asymmetry = max(each.asymmetry for each in measured)
    size = max(each.largest_entry for each in measured)
    defect = max(-eigenvalue, asymmetry)
    detail = f"least eigenvalue {eigenvalue:.3g}, largest asymmetry {asymmetry:.3g}"
    if PSD_TOLERANCE < defect < _ROUNDING * size:
        detail += (
            f". That is rounding, in values up to {size:.2g}: scale the kernel down, as amplitude is fitted"
        )
    return Check(
        name="randomized_psd",
        passed=defect <= PSD_TOLERANCE,
        detail=detail,
        metrics={"minimum_eigenvalue": eigenvalue, "maximum_asymmetry": asymmetry},
    )


def _grams_of(trials: Array, candidate: CandidateBundle, executor: KernelExecutor) -> list[Array]:
    """Forks are most of the cost, so a program that sees one point at a time does its later trials in one."""
    first = executor.gram(candidate, trials[0])
    others = trials[1:]
    count, size, dimension = others.shape
    if candidate.contract != "unverified" and 0 < count * size <= _MOST_POINTS_IN_A_FORK:
        # If this fails, the verdict is that of the trials one by one.
        with suppress(KernelFailure):
            gram = executor.gram(candidate, others.reshape(-1, dimension))
            blocks = [slice(start, start + size) for start in range(0, len(gram), size)]
            return [first, *(gram[block, block] for block in blocks)]
    return [first, *(executor.gram(candidate, x) for x in others)]


def _conformance(
    candidate: CandidateBundle, executor: KernelExecutor, policy: VerificationPolicy, rng: np.random.Generator
) -> Check:
    errors: dict[str, float] = {}
    try:
        for dimension in policy.dimensions:
            for _ in range(policy.contract_trials):
                x = rng.normal(size=(max(policy.points_per_trial, 4), dimension))
                for relation, observed, expected in _relations(candidate, executor, x, rng):
                    error = float(np.abs(observed - expected).max() / max(1, np.abs(expected).max()))
                    errors[relation] = max(error, errors.get(relation, 0))
    except KernelFailure as failure:
        return failed_check("contract_conformance", failure)
    broken = [relation for relation, error in errors.items() if error > _RELATION_TOLERANCE]
    if broken:
        detail = f"it depends on more than each pair of points: fails {', '.join(broken)}"
    else:
        detail = f"holds under {', '.join(errors)}"
    return Check(
        name="contract_conformance",
        passed=not broken,
        detail=detail,
        metrics={f"{relation}_relative_error": error for relation, error in errors.items()},
    )


def _relations(
    candidate: CandidateBundle, executor: KernelExecutor, x: Array, rng: np.random.Generator
) -> Iterator[tuple[str, Array, Array]]:
    """The name of each relation, what the candidate gives, and what a kernel would."""
    count = len(x)
    gram = executor.gram(candidate, x)
    order = rng.permutation(count)
    extra = rng.normal(size=(3, x.shape[1]))
    yield "determinism", executor.gram(candidate, x, separately=True), gram
    for relation, rows in (("permutation", order), ("subset", order[: count // 2])):
        yield relation, executor.gram(candidate, x[rows]), gram[np.ix_(rows, rows)]
    yield "extension", executor.gram(candidate, np.vstack([x, extra]))[:count, :count], gram
    rows = np.append(np.arange(count), 0)
    yield "duplicate", executor.gram(candidate, x[rows])[-1], gram[0, rows]
