"""Tells a URL when a run ends or needs a person, and when a schedule's tick starts none.

Signed as Standard Webhooks are; delivered at least once.
"""

import base64
import hmac
import json
import logging
import re
import ssl
import time
from functools import cache
from typing import Any

from dispatch.model.contract.card import digest
from dispatch.model.errors import BadInput
from dispatch.model.security.certificates import with_certificate_advice
from dispatch.model.urls import card_url, run_url
from dispatch.settings import Settings
from dispatch.store import notices
from dispatch.store.notices import Notice
from dispatch.store.queries import card_queries, questions
from dispatch.store.registry import schedules
from dispatch.store.store import Store

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300
# Long enough for a receiver that breaks on a Friday.
_GIVE_UP_SECONDS = 3 * 86400
_KEEP_ON_SECONDS = 60
_MOST_QUESTIONS = 100
_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]+)={0,2}")
_MAKE_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


@cache
def _system_certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


def signing_key(settings: Settings) -> bytes:
    """Empty without a webhook. Only a secret that every Standard Webhooks library reads alike is accepted."""
    if not settings.webhook_url:
        return b""
    secret = settings.environment().get("DISPATCH_WEBHOOK_SECRET", "").rstrip()
    if not secret:
        raise BadInput(
            f"a webhook URL is set, so DISPATCH_WEBHOOK_SECRET must be too: every webhook is signed. {_MAKE_SECRET}"
        )
    found = _SECRET.fullmatch(secret)
    # One character alone does not make a byte.
    if not found or len(found[1]) % 4 == 1:
        raise BadInput(f"DISPATCH_WEBHOOK_SECRET must be whsec_ followed by base64. {_MAKE_SECRET}")
    return base64.b64decode(found[1] + "==")


def signature(key: bytes, message_id: str, timestamp: int, body: str) -> str:
    signed = hmac.digest(key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"


class WebhookSender:
    def __init__(self, settings: Settings, store: Store, *, is_local: bool) -> None:
        self._url = settings.webhook_url or ""
        self._board_url = settings.board_url
        self._key = signing_key(settings)
        self._store = store
        self._is_local = is_local
        self._kept_on_at = time.monotonic()

    def start(self) -> None:
        """Call this before the node claims a card."""
        if self._url:
            notices.turn_on(self._store)
        # A node that was started by hand may be one of many, of which others have the webhook.
        elif self._is_local:
            notices.turn_off(self._store)

    def deliver(self) -> None:
        while notice := self._take():
            failure = self._post(notice)
            with self._store.write() as transaction:
                age = transaction.now - notice.raised_at
                if failure is None:
                    notices.remove(transaction, notice)
                elif age > _GIVE_UP_SECONDS:
                    log.error("webhook_given_up", extra={"run": notice.run_id, "error": failure})
                    notices.remove(transaction, notice)
                else:
                    log.warning("webhook_failed", extra={"run": notice.run_id, "error": failure})
                    notices.postpone(transaction, notice, min(max(age, 1), _LONGEST_PAUSE_SECONDS))

    def _take(self) -> Notice | None:
        self._keep_on()
        with self._store.read() as connection:
            if not notices.any_due(connection, self._store.now(connection)):
                return None
        with self._store.write() as transaction:
            return notices.take(transaction, 3 * _TIMEOUT_SECONDS)

    def _keep_on(self) -> None:
        if time.monotonic() > self._kept_on_at + _KEEP_ON_SECONDS:
            with self._store.write() as transaction:
                notices.keep_on(transaction)
            self._kept_on_at = time.monotonic()

    def _post(self, notice: Notice) -> str | None:
        """Returns what went wrong, or None if the notice is dealt with."""
        import httpx

        body = self._body(notice)
        if body is None:
            return None
        try:
            # A proxy cannot reach this machine's loopback address, so it is bypassed for that.
            is_loopback = httpx.URL(self._url).host in ("localhost", "127.0.0.1", "::1")
            response = httpx.post(
                self._url,
                content=body,
                headers=self._headers(notice, body),
                timeout=_TIMEOUT_SECONDS,
                verify=_system_certificates(),
                trust_env=not is_loopback,
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The URL itself may be a secret, and httpx's messages can quote it.
            return with_certificate_advice(type(error).__name__, error)
        return None if response.is_success else f"HTTP {response.status_code}"

    def _body(self, notice: Notice) -> str | None:
        """None if what the notice says is no longer true."""
        data = self._about_tick(notice) if notice.kind == schedules.NOTICE else self._about_run(notice)
        return json.dumps({"type": notice.kind, "data": data}) if data else None

    def _about_tick(self, notice: Notice) -> dict[str, Any] | None:
        with self._store.read() as connection:
            found = schedules.announced_tick(connection, notice)
        if found is None:
            return None
        schedule, tick = found
        url = f"{self._board_url}/workflows/{schedule.workflow}"
        return {"schedule": schedule.name, "workflow": schedule.workflow, "url": url, **dict(tick)}

    def _about_run(self, notice: Notice) -> dict[str, Any] | None:
        with self._store.read() as connection:
            run = questions.of_run(connection, notice.run_id, _MOST_QUESTIONS).model_dump()
            run["needs_person"] = card_queries.paths_needing_a_person(connection, notice.run_id)
        run["url"] = self._board_url + run_url(notice.run_id)
        for asked in run["questions"]:
            asked["url"] = self._board_url + card_url(notice.run_id, asked["stage"])
        is_still_true = run["needs_person"] if notice.kind == "run.needs_person" else run["finished_at"]
        return run if is_still_true else None

    def _headers(self, notice: Notice, body: str) -> dict[str, str]:
        message_id = f"msg_{digest(vars(notice))[:24]}"
        timestamp = int(time.time())
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": signature(self._key, message_id, timestamp, body),
        }
