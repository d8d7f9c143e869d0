"""A refinement or a study varies the agent itself, and goes by one score."""

from dispatch import BadInput
from workers.evaluation.config.sections import EvalConfig


def refuse_matrix(config: EvalConfig, subject: str, instead: str) -> None:
    if config.matrix:
        message = f"is for `dispatch eval`, and {subject} needs one agent to start from. {instead}"
        raise BadInput(
            config.problem(f"{message} To leave the matrix out, override it: matrix=null", "matrix")
        )


def unused_judges(config: EvalConfig, subject: str) -> str | None:
    """A warning, if the config has several."""
    first, *others = config.by_judge()
    if not others:
        return None
    return f"{subject} goes by the first judge, {first}, and does not run {', '.join(others)}"
