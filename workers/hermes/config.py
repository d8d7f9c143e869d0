"""A Hermes role's `config`. The keys are those of SDTK's adapter, plus `workspace_root` and the timeouts."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from dispatch import Config, NodePath, ShippedPath

PROJECT_PATH = "project_path"
KANBAN_VARIABLES = "HERMES_KANBAN_"
WRITE_FENCE = "HERMES_DELEGATED_CHILD_CONTEXT"
# What Hermes accepts as the name of a board or of a profile.
HERMES_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_HANDOVER = "dispatch-workspaces"
_LEAST_MARGIN_SECONDS = 5


def _board_slug(name: str) -> str:
    slug = name.strip().lower()
    if not HERMES_NAME.fullmatch(slug):
        raise ValueError(f'"{name}" cannot name a Hermes board: use up to 64 letters, digits, "-" and "_"')
    return slug


BoardSlug = Annotated[str, AfterValidator(_board_slug)]


class HermesConfig(Config):
    profile: str | None = None
    prompt_template: ShippedPath | None = None
    # "scratch", "project_path" or "dir:PATH".
    workspace: str = "scratch"
    # A folder that the nodes and Hermes both see, for handed folders and oversize data.
    workspace_root: NodePath | None = None

    backend: Literal["rest", "kanban-cli"] = "rest"
    live_ack: bool = False
    cancel_action: Literal["reclaim", "block", "archive"] = "reclaim"
    preflight_timeout_ms: int = Field(30_000, gt=0)
    request_timeout_ms: int = Field(60_000, gt=0)
    # The longest pause between two polls of a card.
    poll_interval_ms: int = Field(30_000, ge=100)

    gateway_url: str | None = None
    token_env: str | None = None
    board_id: BoardSlug | None = None

    hermes_bin: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    board: BoardSlug | None = None

    @field_validator("workspace")
    @classmethod
    def _is_a_workspace(cls, workspace: str) -> str:
        if workspace not in ("scratch", PROJECT_PATH) and not re.fullmatch(r"dir:/[^\0]*", workspace):
            raise ValueError('should be "scratch", "project_path", or "dir:" and an absolute path')
        return workspace

    @field_validator("gateway_url")
    @classmethod
    def _is_a_server(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should be the address of `hermes serve`, such as http://127.0.0.1:9119")
        if parts.username or parts.password or parts.query or parts.fragment:
            raise ValueError("should hold no password or query. Name the token's variable in token_env.")
        return url.rstrip("/")

    @field_validator("token_env")
    @classmethod
    def _is_a_variable(cls, name: str | None) -> str | None:
        # The message leaves the value out, as it may be the token itself.
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("should be the name of an environment variable, not the token")
        return name

    @property
    def board_slug(self) -> str:
        """Each backend has its own key for it, and understands the other's."""
        own = self.board_id if self.backend == "rest" else self.board
        return own or self.board or self.board_id or "default"

    @property
    def hermes_program(self) -> Path:
        return Path(str(self.hermes_bin)).expanduser()

    @property
    def hermes_home(self) -> Path:
        return Path(self.env["HERMES_HOME"]).expanduser()

    @property
    def workspace_folder(self) -> Path | None:
        return Path(self.workspace.removeprefix("dir:")) if self.workspace.startswith("dir:") else None

    @property
    def handover_root(self) -> Path | None:
        """Where files for the agent go. Unless the map names a folder, only the CLI is sure to share a disk."""
        if self.workspace_root:
            return self.workspace_root
        if self.workspace_folder:
            return self.workspace_folder / _HANDOVER
        if self.backend == "kanban-cli" and self.env.get("HERMES_HOME"):
            return self.hermes_home / _HANDOVER
        return None

    @property
    def longest_pause(self) -> float:
        """In seconds. A short deadline shortens it, so that work which ends in time is seen in time."""
        pause = self.poll_interval_ms / 1000
        if not self.deadline_ms:
            return pause
        twentieth_of_deadline = self.deadline_ms / 20_000
        return min(pause, max(twentieth_of_deadline, 0.5))

    @property
    def gives_up_after(self) -> float:
        """The age in seconds past which another poll of a card might not come before its deadline."""
        if not self.deadline_ms:
            return math.inf
        deadline = self.deadline_ms / 1000
        return max(deadline - max(2 * self.longest_pause, _LEAST_MARGIN_SECONDS), deadline / 2)

    def token_in(self, environment: Mapping[str, str]) -> str:
        return environment.get(self.token_env or "", "").strip()
