"""A task says what a kernel is for. `make_task(executor, options)` in the group `dispatch.tasks` makes one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from dispatch import BadInput, DispatchError, describe_exception, load_extension
from workers.kernels.data.datasets import Dataset
from workers.kernels.policies import NoveltyPolicy, VerificationPolicy
from workers.kernels.records import CandidateBundle, EvaluationRecord

if TYPE_CHECKING:
    from workers.kernels.sandbox.executor import KernelExecutor


class Evaluator(Protocol):
    """It may also have `cache_key`, a JSON value that covers all its settings, and then its scores outlive a run."""

    def evaluate(self, candidate: CandidateBundle, dataset: Dataset, /) -> EvaluationRecord: ...


@dataclass(frozen=True)
class Task:
    """All of it is open to the search, so it must hold no held-out data."""

    # An evaluator with episodes of its own needs only typical inputs here.
    dataset: Dataset
    # What the model is told about the problem.
    context: str
    evaluator: Evaluator
    verification_policy: VerificationPolicy | None = None
    novelty_policy: NoveltyPolicy | None = None
    # A cheaper evaluator, for the trials of tuning.
    parameter_evaluator: Evaluator | None = None
    # What predictions are fitted to. With a GaussianProcessEvaluator, that is the dataset.
    training_data: Dataset | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dataset, Dataset):
            raise BadInput("a task's dataset must be a Dataset")
        if not isinstance(self.context, str) or not self.context.strip():
            raise BadInput("a task's context must describe the problem, and is empty")
        if not callable(getattr(self.evaluator, "evaluate", None)):
            raise BadInput("a task's evaluator needs a method evaluate(candidate, dataset)")

    @property
    def trial_evaluator(self) -> Evaluator:
        """The evaluator that scores the trials of tuning."""
        return self.parameter_evaluator or self.evaluator


def load_task(name: str, executor: "KernelExecutor", options: Mapping[str, Any]) -> Task:
    try:
        task = load_extension("dispatch.tasks", name)(executor, dict(options))
    except DispatchError:
        raise
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise BadInput(f'the task "{name}" cannot be made: {describe_exception(error)}') from error
    if not isinstance(task, Task):
        raise BadInput(f'the task "{name}" must return a Task, not {type(task).__name__}')
    return task


def load_baselines(name: str, task: Task) -> list[CandidateBundle]:
    made = list(load_extension("dispatch.baselines", name)(task) or ())
    if not made or not all(isinstance(each, CandidateBundle) for each in made):
        raise BadInput(f'the baseline "{name}" must return one or more CandidateBundle')
    return made
