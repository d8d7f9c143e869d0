"""What must hold before a live role creates anything."""

from collections.abc import Mapping
from pathlib import Path

from dispatch import NodeCheck, Preflight, unknown_name
from workers.base.addresses import travels_in_clear
from workers.hermes.cli import installation_problems, write_fence_problem
from workers.hermes.config import KANBAN_VARIABLES, WRITE_FENCE, HermesConfig
from workers.hermes.kanban import HermesError, Kanban
from workers.hermes.payload import no_shared_disk

_IN_CLEAR = "would send the token to another machine unencrypted. Use https, or a tunnel to 127.0.0.1."


def check_live_config(check: Preflight, config: HermesConfig) -> None:
    """At submit, from the map alone."""
    if not config.live_ack:
        check.problem("must be true in live mode, which starts real Hermes agents", "live_ack")
    if config.backend == "rest":
        _check_rest_config(check, config)
    else:
        _check_cli_config(check, config)
    with_folders = [card for card in check.cards if card.folders]
    if with_folders and config.handover_root is None:
        check.problem(no_shared_disk(f'the folders of "{with_folders[0].path}"'), "workspace_root")


def _check_rest_config(check: Preflight, config: HermesConfig) -> None:
    needed = 'is required by the "rest" backend'
    if config.gateway_url is None:
        other = '. To use hermes_bin, set backend to "kanban-cli".' if config.hermes_bin else ""
        check.problem(f"{needed}: the address of `hermes serve`{other}", "gateway_url")
    elif travels_in_clear(config.gateway_url):
        check.problem(_IN_CLEAR, "gateway_url")
    if config.token_env is None:
        check.problem(f"{needed}: the variable that holds the server's session token", "token_env")


def _check_cli_config(check: Preflight, config: HermesConfig) -> None:
    if not _is_absolute(config.hermes_bin):
        check.problem(
            "must be the absolute path of the hermes program, which `which hermes` prints", "hermes_bin"
        )
    if not _is_absolute(config.env.get("HERMES_HOME")):
        check.problem(
            "must set HERMES_HOME to the absolute path of the dispatcher's home, such as ~/.hermes", "env"
        )
    for name in config.env:
        if name.startswith(KANBAN_VARIABLES):
            check.problem(f"cannot set {name}: HERMES_HOME and `board` alone choose the board", "env")
        elif name == WRITE_FENCE:
            check.problem(f"cannot set {name}: it is Hermes's own rule on who may write", "env")


def local_problems(config: HermesConfig, environment: Mapping[str, str]) -> list[str]:
    """On a node, before Hermes is asked anything."""
    folders = {"workspace_root": config.workspace_root}
    if config.backend == "kanban-cli":
        problems = installation_problems(config)
        if fenced := write_fence_problem(config, environment):
            problems.append(fenced)
        # Hermes would create a mistyped workspace, and set the agent to work in an empty folder.
        folders["workspace"] = config.workspace_folder
    elif travels_in_clear(str(config.gateway_url)):
        # An older version may have stored such a role.
        problems = [f"gateway_url: {_IN_CLEAR}"]
    elif not (token := config.token_in(environment)):
        problems = [f"token_env: the variable {config.token_env} is not set"]
    elif not (token.isascii() and token.isprintable()):
        problems = [f"token_env: the variable {config.token_env} holds characters that a token cannot"]
    else:
        problems = []
    return problems + [
        f"{key}: there is no folder at {folder}"
        for key, folder in folders.items()
        if folder and not folder.is_dir()
    ]


def check_hermes(check: NodeCheck, config: HermesConfig, kanban: Kanban) -> None:
    try:
        # This also proves the token and the board.
        profiles = [each.name for each in kanban.assignees() if each.on_disk]
    except HermesError as error:
        check.problem(str(error))
        return
    if config.profile not in profiles:
        # Hermes would take the card, and never start it.
        check.problem(f"in Hermes, {unknown_name('profile', config.profile, profiles)}")
        return
    try:
        if not kanban.has_gateway():
            check.warn(
                "nothing is dispatching on the Hermes side: no gateway is running. "
                "Cards will wait for `hermes gateway run` or `hermes kanban dispatch`."
            )
    except HermesError as error:
        check.warn(f"cannot tell whether Hermes is dispatching: {error}")


def _is_absolute(path: str | None) -> bool:
    return path is not None and "\0" not in path and (path.startswith("~/") or Path(path).is_absolute())
