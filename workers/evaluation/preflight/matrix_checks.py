"""Refuses a matrix whose arms would not be what it says, and a race that could not be decided."""

import ast
from collections.abc import Mapping

from dispatch import BadInput, Preflight
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.display_names import setting_text
from workers.evaluation.preflight.roles import acting_settings, pipeline_role
from workers.evaluation.source_files import parse_with_imports
from workers.evaluation.suite import Suite


def check_matrix(
    check: Preflight,
    configs: Mapping[str, EvalConfig],
    suites: Mapping[str, Suite],
    *,
    is_raced: bool,
    has_baseline: bool,
) -> None:
    """Both mappings are by arm. Raises BadInput."""
    config = next(iter(configs.values()))
    if is_raced and len(configs) < 2:
        raise BadInput(config.problem("needs two or more arms for a race", "matrix"))
    if is_raced and config.varies("data"):
        raise BadInput(config.problem("gives the arms different tasks, so they cannot race", "matrix"))
    if is_raced and len({suite.judge_digest for suite in suites.values()}) > 1:
        raise BadInput(config.problem("gives the arms different judges, so they cannot race", "matrix"))
    if has_baseline and config.matrix:
        message = "cannot go with an adapter as the baseline. Evaluate each adapter, and then `dispatch compare` them."
        raise BadInput(config.problem(message, "matrix"))
    if config.varies("model"):
        _check_models(check, configs)
    _refuse_overridden(check, configs, suites)


def _check_models(check: Preflight, configs: Mapping[str, EvalConfig]) -> None:
    config = next(iter(configs.values()))
    if config.judge_takes_default_model:
        check.warn(
            f"a rubric names no model, so {setting_text(config.judges_model)} judges every arm."
            " A model may favour its own answers: to choose another, give the judge a `model`."
        )
    for each in configs.values():
        if each.agent.role:
            raise BadInput(each.problem("has no effect, as a role has a model of its own", "model"))
        if each.agent.params.get("model"):
            raise BadInput(
                each.problem("has no effect, as agent.params.model comes first. Keep one.", "model")
            )
        if _is_function_without_params(each):
            message = "has no effect, as the agent would never see it. Give it an argument named `params`."
            raise BadInput(each.problem(message, "model"))


def _is_function_without_params(config: EvalConfig) -> bool:
    """As far as its source shows. A decorator may give it other arguments."""
    name = (config.agent.name or "").rpartition(":")[2]
    file = config.agent_file
    tree = parse_with_imports(file).get(file) if file else None
    for node in reversed(tree.body if tree else []):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
            arguments = [each.arg for each in (*node.args.args, *node.args.kwonlyargs)]
            return not node.decorator_list and "params" not in arguments
    return False


def _refuse_overridden(
    check: Preflight, configs: Mapping[str, EvalConfig], suites: Mapping[str, Suite]
) -> None:
    """A runtime map's changes to the acting role hold in every arm."""
    written = set()
    used = set()
    for name, config in configs.items():
        if not config.agent.role:
            written.add(repr(pipeline_role(config)["config"]))
            used.add(repr(acting_settings(check, suites[name].acting_role, config)))
    if len(used) < len(written):
        message = "varies a setting that the runtime map sets for every arm. Keep one of the two."
        raise BadInput(config.problem(message, "matrix"))
