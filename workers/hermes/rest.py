"""The `rest` backend: the Kanban routes of `hermes serve`."""

import ssl
import time
from collections.abc import Collection
from typing import Any

import httpx
from pydantic import BaseModel

from dispatch import with_certificate_advice
from workers.base.addresses import is_loopback
from workers.hermes.config import HermesConfig
from workers.hermes.kanban import (
    LOG_TAIL_BYTES,
    Assignee,
    Attachment,
    Declined,
    Detail,
    HermesError,
    KanbanTask,
    NoSuchTask,
    Verb,
    parse_answer,
)
from workers.hermes.payload import Payload

_ROUTES = "/api/plugins/kanban"
_PAUSES = (0.2, 0.8)
_BUSY = (429, 500, 502, 503, 504)
_STATUS_AFTER = {"block": "blocked", "schedule": "scheduled", "archive": "archived"}


class _Column(BaseModel):
    tasks: list[KanbanTask]


def open_client(config: HermesConfig, token: str, authority_file: str | None = None) -> httpx.Client:
    url = str(config.gateway_url)
    return httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {token}"},
        # A proxy from the environment would see a plain call's token, and cannot reach our loopback.
        trust_env=url.startswith("https:") and not is_loopback(url),
        verify=_trusted(authority_file if url.startswith("https:") else None),
        # A worker is never closed, so it keeps no socket.
        limits=httpx.Limits(max_keepalive_connections=0),
    )


def _trusted(authority_file: str | None) -> ssl.SSLContext:
    """OpenSSL finds SSL_CERT_FILE only in this process's variables, and a run's may come from its .env."""
    context = ssl.create_default_context()
    if authority_file:
        try:
            context.load_verify_locations(authority_file)
        except OSError as error:
            raise HermesError(
                f"SSL_CERT_FILE names {authority_file}, which cannot be used: {error}"
            ) from None
    return context


class RestKanban:
    most_to_show = 8

    def __init__(self, config: HermesConfig, client: httpx.Client, timeout: float) -> None:
        self._config = config
        self._client = client
        self._timeout = timeout

    def assignees(self) -> list[Assignee]:
        return parse_answer(list[Assignee], self._get("/assignees").get("assignees"))

    def has_gateway(self) -> bool:
        return bool(self._object(self._request("GET", "/api/status")).get("gateway_running"))

    def create(self, payload: Payload) -> KanbanTask:
        kind, _, path = payload.workspace.partition(":")
        task = {
            "title": payload.title,
            "body": payload.body,
            "assignee": payload.assignee,
            "idempotency_key": payload.idempotency_key,
            "max_runtime_seconds": payload.max_runtime_seconds,
            "workspace_kind": kind,
            "workspace_path": path or None,
        }
        return parse_answer(
            KanbanTask, self._object(self._request("POST", f"{_ROUTES}/tasks", task)).get("task")
        )

    def show(self, task_id: str) -> Detail:
        return parse_answer(Detail, self._get(f"/tasks/{task_id}"))

    def tasks_in(self, statuses: Collection[str]) -> list[KanbanTask]:
        return self._board()

    def all_tasks(self) -> list[KanbanTask]:
        return self._board(include_archived=True)

    def move(self, task_id: str, verb: Verb, reason: str) -> None:
        route = f"{_ROUTES}/tasks/{task_id}"
        if verb == "reclaim":
            self._request("POST", f"{route}/reclaim", {"reason": reason})
        else:
            self._request("PATCH", route, {"status": _STATUS_AFTER[verb], "block_reason": reason})

    def reassign(self, task_id: str, profile: str, reason: str) -> None:
        change = {"profile": profile, "reclaim_first": True, "reason": reason}
        self._request("POST", f"{_ROUTES}/tasks/{task_id}/reassign", change)

    def log_tail(self, task_id: str) -> str:
        return str(self._get(f"/tasks/{task_id}/log", tail=LOG_TAIL_BYTES).get("content") or "")

    def attachments(self, task_id: str) -> list[Attachment]:
        return parse_answer(list[Attachment], self._get(f"/tasks/{task_id}/attachments").get("attachments"))

    def download(self, attachment: Attachment) -> bytes:
        return self._request("GET", f"{_ROUTES}/attachments/{attachment.id}").content

    def _board(self, **query: Any) -> list[KanbanTask]:
        columns = parse_answer(list[_Column], self._get("/board", **query).get("columns"))
        return [task for column in columns for task in column.tasks]

    def _get(self, route: str, **query: Any) -> dict[str, Any]:
        return self._object(self._request("GET", _ROUTES + route, **query))

    def _object(self, response: httpx.Response) -> dict[str, Any]:
        if (answer := _json_object(response)) is None:
            raise HermesError(f"{self._config.gateway_url} does not answer as `hermes serve` does")
        return answer

    def _request(self, method: str, path: str, body: Any = None, **query: Any) -> httpx.Response:
        query["board"] = self._config.board_slug
        request = self._client.build_request(method, path, params=query, json=body, timeout=self._timeout)
        try:
            response = self._send(request)
        except httpx.HTTPError as error:
            message = f"{self._config.gateway_url} does not answer: {error}"
            raise HermesError(with_certificate_advice(message, error)) from None
        if not response.is_success:
            raise self._error(response)
        return response

    def _send(self, request: httpx.Request) -> httpx.Response:
        """A write is repeated only if it cannot have arrived: two creates at once can make two cards."""
        is_read = request.method == "GET"
        temporary_errors = (httpx.NetworkError, httpx.RemoteProtocolError) if is_read else httpx.ConnectError
        for pause in _PAUSES:
            try:
                response = self._client.send(request)
                if not (is_read and response.status_code in _BUSY):
                    return response
            except temporary_errors:
                pass
            time.sleep(pause)
        return self._client.send(request)

    def _error(self, response: httpx.Response) -> HermesError:
        url = self._config.gateway_url
        code = response.status_code
        detail = str((_json_object(response) or {}).get("detail") or response.reason_phrase)[:500]
        if code in (401, 403):
            return HermesError(
                f"{url} does not accept the token in {self._config.token_env} (HTTP {code}). "
                "It must equal the server's HERMES_DASHBOARD_SESSION_TOKEN."
            )
        if code == 404 and detail.startswith("task "):
            return NoSuchTask(detail)
        if code in (400, 409, 413, 422) or (code == 404 and detail.startswith("attachment ")):
            return Declined(f"{url} answers HTTP {code}: {detail}")
        if code == 404 and not detail.startswith("board "):
            return HermesError(f"{url} has no Kanban routes. They are on `hermes serve`, not on the gateway.")
        return HermesError(f"{url} answers HTTP {code}: {detail}")


def _json_object(response: httpx.Response) -> dict[str, Any] | None:
    try:
        answer = response.json()
    except ValueError:
        return None
    return answer if isinstance(answer, dict) else None
