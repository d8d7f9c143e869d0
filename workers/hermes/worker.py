"""The `hermes-live` worker."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from dispatch import BadInput, Context, Preflight, Worker, unknown_name
from workers.hermes.config import PROJECT_PATH, HermesConfig
from workers.hermes.payload import build_payload
from workers.hermes.roster import profile_name, read_roster
from workers.hermes.template import PromptTemplate


class HermesWorker(Worker[HermesConfig]):
    config_type = HermesConfig
    queue = "hermes"
    default_mode = "dry-run"

    def preflight(self, check: Preflight) -> None:
        config = self.config
        if config.workspace == PROJECT_PATH:
            config.workspace = f"dir:{Path.cwd()}"
        try:
            _ = self._template
        except BadInput as error:
            for problem in error.problems:
                check.problem(str(problem), "prompt_template")
        roster = read_roster(check, self.path)
        if not config.profile:
            check.problem(f"is required: one of {', '.join(roster.names)} ({roster.origin})", "profile")
            return
        config.profile = profile_name(config.profile)
        if config.profile not in roster.names:
            check.problem(
                f"{unknown_name('profile', config.profile, roster.names)} ({roster.origin})", "profile"
            )

    def plan(self, card: Context) -> Any:
        return asdict(build_payload(card, self.config, self._template))

    @cached_property
    def _template(self) -> PromptTemplate | None:
        return self.config.prompt_template and PromptTemplate(self.config.prompt_template)
