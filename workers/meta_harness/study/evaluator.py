"""Evaluates candidates side by side, whether the callback blocks or is async."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Generic, TypeVar, cast

from workers.meta_harness.study.results import HarnessCandidate, HarnessCandidateTrials, Value

T = TypeVar("T")
Evaluate = Callable[[HarnessCandidate[Value]], Iterable[Any] | AsyncIterable[Any] | Awaitable[Iterable[Any]]]

DEFAULT_CONCURRENCY = 32


async def evaluate_harness_candidate(
    candidate: HarnessCandidate[Value], *, evaluate: Evaluate[Value]
) -> HarnessCandidateTrials[Value]:
    """Evaluate one candidate, and check its records."""
    require_candidate(candidate, "the candidate")
    [trials] = await ConcurrentEvaluator(evaluate, DEFAULT_CONCURRENCY).evaluate_all([candidate])
    return trials


class ConcurrentEvaluator(Generic[Value]):
    def __init__(self, evaluate: Evaluate[Value], concurrency: int) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}")
        self._evaluate = evaluate
        self._concurrency = concurrency
        self.finished: list[HarnessCandidateTrials[Value]] = []

    async def evaluate_all(
        self, candidates: Sequence[HarnessCandidate[Value]]
    ) -> tuple[HarnessCandidateTrials[Value], ...]:
        """Their trials, in order. After an error no more start, but those already paid for finish."""
        slots = asyncio.Semaphore(self._concurrency)
        errors: list[Exception] = []

        async def evaluate_one(candidate: HarnessCandidate[Value]) -> None:
            async with slots:
                if errors:
                    return
                try:
                    records = await self._records(candidate)
                    self.finished.append(HarnessCandidateTrials(candidate, records))
                except Exception as error:
                    error.add_note(f'while evaluating candidate "{candidate.candidate_id}"')
                    errors.append(error)

        await asyncio.gather(*map(evaluate_one, candidates))
        if errors:
            raise errors[0]
        by_id = {trials.candidate.candidate_id: trials for trials in self.finished}
        return tuple(by_id[candidate.candidate_id] for candidate in candidates)

    async def _records(self, candidate: HarnessCandidate[Value]) -> tuple[Any, ...]:
        def call() -> Any:
            try:
                answer = self._evaluate(candidate)
            except StopIteration as error:
                # A future cannot hold this one, and would never finish.
                raise RuntimeError("evaluate raised StopIteration") from error
            # A generator does its work as it is read, and that belongs in the thread too.
            return tuple(answer) if isinstance(answer, Iterator) else answer

        if self._concurrency == 1 or inspect.iscoroutinefunction(self._evaluate):
            answer = call()
        else:
            answer = await _in_thread(call)
        answer = await resolved(answer)
        if isinstance(answer, Mapping | str) or hasattr(answer, "trial_id"):
            raise TypeError(f"evaluate must return a list of TrialRecord values, not {answer!r:.80}")
        return await collected(answer)


async def resolved(answer: T | Awaitable[T]) -> T:
    return cast(T, await answer if inspect.isawaitable(answer) else answer)


async def collected(items: Iterable[T] | AsyncIterable[T]) -> tuple[T, ...]:
    return tuple([item async for item in items] if isinstance(items, AsyncIterable) else items)


def require_candidate(candidate: HarnessCandidate[Value], what: str) -> HarnessCandidate[Value]:
    if not isinstance(candidate, HarnessCandidate):
        raise TypeError(f"{what} must be a HarnessCandidate, not {type(candidate).__name__}")
    return candidate


async def _in_thread(call: Callable[[], T]) -> T:
    # The pool of asyncio.to_thread is sized by the CPU count, which is too few for evaluations that mostly wait.
    thread = ThreadPoolExecutor(1, "evaluate")
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, copy_context().run, call)
    finally:
        thread.shutdown(wait=False)
