"""What `celery -A dispatch` loads: an app on Dispatch's broker, for `status`, `inspect`, `control` and Flower."""

import os
from functools import cache
from typing import Any

import click
from celery import bootsteps
from click.core import ParameterSource

from dispatch.fleet.celery.app import App
from dispatch.model.errors import DispatchError
from dispatch.settings import Settings


class _RefuseWorker(bootsteps.Step):  # type: ignore[misc]
    def __init__(self, worker: Any, **_: Any) -> None:
        raise SystemExit("error: a plain Celery worker cannot run cards. Start a node with: dispatch worker")


def _broker_flag() -> str | None:
    """Celery's own --broker, if it was typed. Its variables may be set for another program."""
    context = click.get_current_context(silent=True)
    if context and context.get_parameter_source("broker") == ParameterSource.COMMANDLINE:
        return str(context.params["broker"])
    return None


@cache
def _load_app() -> App:
    try:
        settings = Settings.load(broker_url=_broker_flag())
    except DispatchError as error:
        raise SystemExit(f"error: {error}") from None
    if settings.broker_url is None:
        raise SystemExit(
            "error: Celery's tools need Redis or RabbitMQ. Set DISPATCH_BROKER_URL, or broker_url in dispatch.toml."
        )
    # A card's path is its task's argument, which Flower's list would leave out. Flower's own options outrank this.
    os.environ.setdefault("FLOWER_TASKS_COLUMNS", "name,args,uuid,state,received,runtime,worker")
    app = App(settings)
    app.steps["worker"].add(_RefuseWorker)
    return app


def __getattr__(name: str) -> App:
    # Importing this module must not read settings, let alone exit.
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load_app()
