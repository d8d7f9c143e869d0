"""What makes a judge this judge: its settings, and the user's files and variables that they lead to.

A role's fingerprint will not do. It covers the whole folder, so that every edit of the agent would change it.
"""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dispatch import digest, looks_secret
from workers.evaluation.source_files import (
    file_digest,
    module_file,
    parse_with_imports,
    readable_file,
    string_literals,
)

# These say where, how fast or at what price a judge runs, or what is done with its score.
_NO_EFFECT_ON_SCORES = {
    "api_key_env",
    "backends",
    "base",
    "base_url",
    "deadline_ms",
    "on_fail",
    "pass_score",
    "price",
    "timeout_min",
}


class JudgeIdentity:
    """`digest` is the same in another checkout, and after an edit of the code's comments or layout."""

    def __init__(self, settings: Mapping[str, Any], base: Path, environment: Mapping[str, str]) -> None:
        self._base = base
        self._environment = environment
        # The Python files that the digest covers.
        self.sources: set[Path] = set()
        self.digest = digest(self._by_content(settings))[:16]

    def _by_content(self, value: Any) -> Any:
        """The settings, with each name of a file or of code replaced by a digest of what it holds."""
        if isinstance(value, Mapping):
            return {
                str(key): digest(inner) if _is_data(key, inner) else self._by_content(inner)
                for key, inner in value.items()
                if key not in _NO_EFFECT_ON_SCORES and inner is not None
            }
        if isinstance(value, list):
            return [self._by_content(inner) for inner in value]
        if not isinstance(value, str):
            return repr(value)
        # A path in a runtime map remembers the folder of the file that held it.
        base = Path(getattr(value, "base", self._base))
        source, _, name = value.rpartition(":")
        if name.isidentifier():
            code = readable_file(base, source) or module_file(base, source)
            if code:
                return [self._source_digest(code), name]
        if file := readable_file(base, value):
            return self._source_digest(file) if file.suffix == ".py" else file_digest(file)
        return str(value)

    def _source_digest(self, file: Path) -> str:
        """Of the code, and of the files and the variables that its string literals name."""
        trees = parse_with_imports(file)
        self.sources.update(trees)
        literals = {(path.parent, text) for path, tree in trees.items() for text in string_literals(tree)}
        files = {readable_file(folder, text) for folder, text in literals}
        variables = {text: self._environment[text] for _, text in literals if text in self._environment}
        return digest(
            [
                sorted(map(ast.unparse, trees.values())),
                sorted(file_digest(each) for each in files if each),
                {name: value for name, value in variables.items() if _affects_scores(name, value)},
            ]
        )


def _is_data(key: str, value: Any) -> bool:
    """Its keys are the user's own, so one such as "price" does count."""
    return key in ("schema", "expected") and isinstance(value, Mapping)


def _affects_scores(variable: str, value: str) -> bool:
    """An API key only says who pays, and an address or a folder only says where the judge runs."""
    return not (looks_secret(variable) or "://" in value or Path(value).is_absolute())
