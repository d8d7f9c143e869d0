"""What the model is told."""

import json
from collections.abc import Sequence

from workers.kernels.candidates.source_rules import BANNED_CALLS
from workers.kernels.results.archive import Entry, ranking

_SHOWN_BASELINES = 8

_RULES = f"""\
You design covariance functions (kernels) for Gaussian processes. You write one part of a kernel as Python, and
trusted code builds the Gram matrix K from it. F stacks the vectors that your function returns, one row a point.

Contracts:
- feature_map: feature_point(x, parameters) returns a vector. K = F F^T.
- residual_feature_map: the same function. K = base(X) + w^2 F F^T.
- additive_feature_map: coordinate_feature(value, parameters) returns a vector. K is the mean of F F^T over inputs.
- spectral: spectral_components(input_dimension, parameters) returns m by d angular frequencies and m weights r.
  K = mean of r^2 cos(frequency . (x - x')).
- input_transform: transform_point(x, parameters) returns a vector. K = base(F).
- residual_input_transform: the same function. K = residual_base(X) + w^2 base(F).
- closure: closure_tree(parameters) returns a tree of {{"op": "sum" or "product", "children": [...]}},
  {{"op": "scale", "weight", "child"}}, {{"op": "pullback", "matrix", "child"}} and {{"op": "base", "kind", ...}}.
- unverified: kernel_matrix(x, parameters) returns K itself. It can be scored, but never accepted.

base is parameters["base_kernel"] and residual_base is parameters["residual_base_kernel"], by default
{{"kind": "matern52", "lengthscale": 0.5}}. w is parameters["residual_weight"], by default 1. Every kind takes variance:
linear; rbf, matern32, matern52 (lengthscale); rq (lengthscale, alpha); periodic (lengthscale, period);
spectral_mixture (weights, means, scales); rff (lengthscale, features, seed); ard_rbf, ard_matern32, ard_matern52
(lengthscales).

Source rules: use exactly those argument names. Import only math and numpy. Have nothing at the top level but imports
and functions: no constants, and no docstring there. No randomness, classes, decorators, default arguments, global
state, or attributes that start with two underscores. Do not call {", ".join(BANNED_CALLS)}.
Verification draws standard normal inputs, perhaps in several dimensions, so return finite values for any real input.

"""
_PLAIN = (
    "For each idea call submit_candidate, verify_candidate and evaluate_candidate, and learn from the result."
)
_NOVELTY = """\
Look for kernels that are new as functions: near-copies of known kernels, or of earlier candidates, count for less.
For each idea call propose_formulation, stage_candidate, verify_staged_candidate, optimize_parameters,
submit_staged_candidate and evaluate_candidate. A revision must change its parent's code."""


def system_prompt(novelty: bool, max_rounds: int, max_tool_calls: int) -> str:
    return (
        f"{_RULES}{_NOVELTY if novelty else _PLAIN}\nYou have {max_rounds} replies and {max_tool_calls} tool calls. "
        "A reply without a tool call ends the conversation."
    )


def opening(context: Sequence[str], entries: Sequence[Entry]) -> str:
    rows = ranking(entry for entry in entries if entry.candidate.origin == "baseline")[:_SHOWN_BASELINES]
    lines = [
        f"- {row['name']} ({row['candidate_id']}): {row['score']:.6g}"
        for row in rows
        if row["score"] is not None
    ]
    baselines = "\n".join(["The best baselines and their scores:", *lines]) if lines else ""
    return "\n\n".join(part.strip() for part in [*context, baselines] if part.strip())


def assignment(niche: str, parent: Entry | None, inspirations: Sequence[Entry]) -> str:
    """One conversation's share of an evolutionary search."""
    parts = [f"Work in the niche {niche}."]
    if parent:
        parts.append(f"Revise this candidate, and name it in parents:\n{_shown(parent)}")
    else:
        parts.append("Start from an idea of your own, with no parents.")
    if inspirations:
        parts.append("Other good candidates, for inspiration:\n" + "\n".join(map(_shown, inspirations)))
    return "\n\n".join(parts)


def _shown(entry: Entry) -> str:
    program = entry.candidate.model_dump(include={"name", "contract", "source", "parameters"})
    return json.dumps(
        {"candidate_id": entry.candidate.candidate_id, "score": entry.row()["score"], **program}
    )
