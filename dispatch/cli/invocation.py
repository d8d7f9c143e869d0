"""What the flags that every command takes come to: its settings, its board, and whether it prints JSON."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dispatch.board.board import Board
    from dispatch.settings import Settings


def common_flags() -> dict[str, Any]:
    """Those that were given, before or after the command's name."""
    flags: dict[str, Any] = click.get_current_context().meta.setdefault("dispatch", {})
    return flags


def wants_json() -> bool:
    return bool(common_flags().get("json"))


def load_settings(**more: Any) -> "Settings":
    from dispatch.settings import Settings

    return Settings.load(**{name: value for name, value in common_flags().items() if name != "json"}, **more)


def environment() -> dict[str, str]:
    """The command's variables, over those in the project's .env."""
    return load_settings().environment()


def open_board() -> "Board":
    """The board that the command's flags and settings name. It is closed when the command ends."""
    from dispatch.board.backend import Backend
    from dispatch.board.board import Board

    board = Board(Backend(load_settings()))
    return click.get_current_context().with_resource(board)
