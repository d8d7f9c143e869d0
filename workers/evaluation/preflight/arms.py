"""Which adapter an evaluation gives its agent: none, a path, or a commit of `hermit train`."""

import io
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dispatch import BadInput, Problem, ShippedPath, mark_as_output
from dispatch.containers.archives import unpack
from workers.evaluation.config.overrides import overrides_for
from workers.evaluation.config.sections import EvalConfig, shown_path
from workers.evaluation.results.files import is_results
from workers.pipelines.adapters import check_adapter
from workers.pipelines.settings import PARAMS_FILE, unapplied_params


class Arm(BaseModel):
    # As the user wrote it.
    label: str
    path: ShippedPath | None = None
    commit: str | None = None


def find_arm(written: str, config: EvalConfig, here: Path) -> Arm | None:
    """A relative path starts `here` or, failing that, at the config. Raises BadInput for a broken adapter."""
    if written == "none":
        return Arm(label=written)
    if not written.strip():
        return None
    for path in (config.path(written, here), config.path(written)):
        if path.exists():
            refuse_non_adapter(path, config)
            check_adapter(path)
            return Arm(label=written, path=path)
    return _hermit_arm(written, config)


def refuse_non_adapter(path: Path, config: EvalConfig) -> None:
    """Any file would be taken for a prompt, so a wrong path would cost a whole evaluation."""
    cause = None
    if (path / "refinement.json").is_file():
        cause = f"holds a refinement's results, not an adapter. Its finalist is {path.name}/finalist"
    elif is_results(path):
        cause = "holds results, not an adapter. `dispatch eval --baseline` takes an evaluation's summary.json"
    elif path == config.file:
        cause = "is the config, not an adapter"
    elif held := [file for file in config.data_files if file.resolve().is_relative_to(path.resolve())]:
        cause = (
            f"cannot hold {held[0].name}, as the agent must not get the answers. Give it a folder of its own"
        )
    if cause:
        raise BadInput(Problem(cause, shown_path(path)))


def refuse_other_params(adapter: Path, params: Mapping[str, Any]) -> None:
    """A refinement's finalist is its files and its params together, and an adapter brings only the files."""
    if unapplied := unapplied_params(adapter, params):
        message = (
            f"was tested with other params, which an adapter cannot set. Add: {overrides_for(unapplied)}"
        )
        raise BadInput(Problem(f"{message} (or delete its {PARAMS_FILE})", shown_path(adapter)))


def _hermit_arm(tag: str, config: EvalConfig) -> Arm | None:
    """The commit that a tag names in one of hermit's git trees, unpacked into a folder."""
    trainer = config.trainer
    revision = f"{config.run_name}/final" if tag == "final" else tag
    output = config.path(trainer.output_dir)
    trees = [config.path(trainer.tree_dir)] if trainer.tree_dir else sorted(output.glob("trees/*"))
    trees_by_commit = {}
    for tree in trees:
        if commit := _commit_in(tree, revision):
            trees_by_commit[commit] = tree
    if not trees_by_commit:
        return None
    if len(trees_by_commit) > 1:
        raise BadInput(f'"{tag}" is in several of hermit\'s trees. Choose one with trainer.tree_dir=PATH.')
    [(commit, tree)] = trees_by_commit.items()
    folder = mark_as_output(output / config.run_name / "adapters") / commit
    shutil.rmtree(folder, ignore_errors=True)
    archive = _git(tree, "archive", "--prefix=adapter/", commit)
    if left_out := unpack(io.BytesIO(archive), folder, len(archive), keeps_all_links=False):
        raise BadInput(f'"{tag}" cannot be unpacked: {left_out[0]}')
    check_adapter(folder)
    return Arm(label=tag, path=folder, commit=commit)


def _commit_in(tree: Path, revision: str) -> str | None:
    if not (tree / ".git").exists():
        return None
    answer = _git(tree, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return answer.decode().strip() or None


def _git(tree: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", str(tree), *arguments], capture_output=True).stdout
