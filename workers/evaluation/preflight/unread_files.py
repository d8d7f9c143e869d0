"""Files beside the config that a role does not read. In its snapshot, each edit of one would end all reuse."""

from collections.abc import Collection, Iterable
from pathlib import Path

from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.preflight.sandboxes import files_of_code, files_of_role, has_other_scripts
from workers.evaluation.source_files import code_reached_from


def unread_files(config: EvalConfig, named: Collection[Path], more: Iterable[Path] = ()) -> list[Path]:
    """Of the config, its arms' and judges' files and `more`: those that neither are `named` nor occur in that code."""
    if has_other_scripts(config, named):
        return []
    values = [value for values in config.matrix.values() for value in values]
    of_arms = files_of_role(config, {"config": config.matrix}) | files_of_code(config, values)
    rubrics = [each.judge.get("rubric") for each in config.by_judge().values()]
    of_judges = {*config.judge_files, *files_of_role(config, {"config": {"rubrics": rubrics}})}
    code = code_reached_from(named, config.base)
    source = b"\n".join(file.read_bytes() for file in code if file.is_file())
    return [
        file
        for file in (config.file, *sorted(of_arms | of_judges), *more)
        if file.resolve() not in {*named, *code} and file.name.encode() not in source
    ]
