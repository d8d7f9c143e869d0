"""What an agent's `preflight` can see and declare at submit."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dispatch import Problem
from dispatch.files import missing_file
from workers.llm.config import ModelConfig

# Where a config has an agent's params.
PARAMS_PLACE = "agent.params"


@dataclass
class PreparedAgent:
    # For the agent's constructor on any node: models are resolved, and paths are relative to the config.
    params: dict[str, Any]
    # Files and folders that travel with the run.
    files: list[Path] = field(default_factory=list)
    # These travel with the folder around them.
    code: list[Path] = field(default_factory=list)
    # Files and folders in the config's folder that params name. They travel with it even if git ignores them.
    files_beside: list[Path] = field(default_factory=list)
    # Names of variables that hold keys. The agent may read them, and their values are scrubbed.
    secrets: list[str] = field(default_factory=list)
    # Names of other variables that the agent reads.
    variables: list[str] = field(default_factory=list)
    paid: bool = True


@dataclass
class AgentCheck:
    prepared: PreparedAgent
    # The config's folder.
    base: Path
    # None if the params name no endpoint, or one that is not valid.
    model: ModelConfig | None = None
    problems: list[Problem] = field(default_factory=list)

    def problem(self, message: str, key: str) -> None:
        """Refuse the run. `key` is the param at fault."""
        self.problems.append(Problem(message, place=f"{PARAMS_PLACE}.{key}"))

    def ship(self, written: str, key: str, *, code: bool = False) -> str:
        """Send a file or folder with the run, and return the path for the param `key` that works on any node."""
        path = Path(os.path.normpath(self.base / Path(written).expanduser()))
        if not path.exists():
            self.problem(f"{written}: {missing_file(path)}", key)
        shipped = self.prepared.code if code else self.prepared.files
        shipped.append(path)
        return os.path.relpath(path, self.base)
