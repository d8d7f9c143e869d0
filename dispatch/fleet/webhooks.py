"""Tells a URL when a run ends or needs a person. Signed as Standard Webhooks are; delivered at least once."""

import base64
import hmac
import json
import logging
import ssl
import time
from functools import cache

from dispatch.model.card import digest
from dispatch.model.errors import BadInput
from dispatch.settings import Settings
from dispatch.store import notices, queries
from dispatch.store.notices import Notice
from dispatch.store.store import Store

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10


@cache
def _system_certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


def signing_key(settings: Settings) -> bytes:
    secret = settings.environment().get("DISPATCH_WEBHOOK_SECRET", "")
    if settings.webhook_url and not secret:
        raise BadInput(
            "a webhook URL is set, so DISPATCH_WEBHOOK_SECRET must be too: every webhook is signed"
        )
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_") + "==")
    except ValueError:
        raise BadInput("DISPATCH_WEBHOOK_SECRET starts with whsec_, so the rest must be base64") from None


class WebhookSender:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._url = settings.webhook_url or ""
        self._key = signing_key(settings)
        self._store = store

    def deliver(self) -> None:
        while notice := self._take():
            failure = self._post(notice)
            with self._store.write() as transaction:
                if failure is None:
                    notices.remove(transaction, notice)
                else:
                    log.warning("webhook_failed", extra={"run": notice.run_id, "error": failure})
                    notices.postpone(
                        transaction, notice, min(max(transaction.now - notice.raised_at, 1), 300)
                    )

    def _take(self) -> Notice | None:
        with self._store.read() as connection:
            if not notices.any_due(connection, self._store.now(connection)):
                return None
        with self._store.write() as transaction:
            return notices.take(transaction, 3 * _TIMEOUT_SECONDS)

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
            return type(error).__name__
        return None if response.is_success else f"HTTP {response.status_code}"

    def _body(self, notice: Notice) -> str | None:
        """None if what the notice says is no longer true."""
        with self._store.read() as connection:
            run = queries.run_summary(connection, notice.run_id).model_dump()
            run["needs_person"] = queries.paths_needing_a_person(connection, notice.run_id)
        is_still_true = run["needs_person"] if notice.kind == "run.needs_person" else run["finished_at"]
        return json.dumps({"type": notice.kind, "data": run}) if is_still_true else None

    def _headers(self, notice: Notice, body: str) -> dict[str, str]:
        message_id = f"msg_{digest(vars(notice))[:24]}"
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
