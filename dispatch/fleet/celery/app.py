"""The Celery app, set up for Dispatch's broker."""

import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from celery.loaders.app import AppLoader

from dispatch.broker_url import BrokerUrl
from dispatch.model.security.certificates import with_certificate_advice
from dispatch.settings import Settings

WAKE_UP = "dispatch.wake"
# Without timeouts, a frozen broker would hang whoever talks to it.
_TIMEOUT_SECONDS = 5
# kombu's default waits 2 s before it connects again, and 2 s longer each time.
RECONNECT_SECONDS = 0.5
RECONNECT = {"interval_start": RECONNECT_SECONDS, "interval_step": 0, "interval_max": RECONNECT_SECONDS}
_REDIS_SOCKET = {
    "socket_timeout": _TIMEOUT_SECONDS,
    "socket_connect_timeout": _TIMEOUT_SECONDS,
    "socket_keepalive": True,
}


def celery_queue(queue: str) -> str:
    return f"dispatch.{queue}"


def describe(error: Exception) -> str:
    # Here redis-py lists every setting of every connection, and some of its versions include the passwords.
    if str(error).startswith("No master found"):
        return "no sentinel named a master. Check the addresses, master_name and sentinel_password"
    return with_certificate_advice(str(error), error, "the URL's option ssl_ca_certs")


def drop(connection: Any) -> None:
    """Close a connection that may be broken."""
    with suppress(Exception):
        connection.collect()


class _NoConfigModule(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class App(Celery):  # type: ignore[misc]
    """It ignores the CELERY_ variables for brokers, results and settings, which may be set for another program."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("dispatch", set_as_current=False, fixups=[], loader=_NoConfigModule)
        self.backend_cls = "disabled"
        self.broker = BrokerUrl.parse(settings.broker_url) if settings.broker_url else None
        self.broker_name = self.broker.name if self.broker else "the folder broker"
        self._url = _kombu_url(self.broker) if self.broker else "localhost"
        self.conf.update(
            broker_read_url=self._url,
            broker_write_url=self._url,
            task_ignore_result=True,
            task_serializer="json",
            accept_content=["json"],
            task_publish_retry=False,
            # A worker needs some queue, even while its node serves none.
            task_default_queue=celery_queue("-idle"),
            task_default_delivery_mode="transient",
            worker_prefetch_multiplier=1,
            worker_enable_prefetch_count_reduction=False,
            worker_enable_remote_control=self.broker is not None,
            worker_send_task_events=self.broker is not None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            broker_heartbeat=2 * _TIMEOUT_SECONDS,
        )
        if self.broker:
            self.conf.broker_transport_options = RECONNECT | _transport_options(self.broker)
            self.conf.broker_use_ssl = _tls_options(self.broker)
        else:
            self.conf.broker_transport = "dispatch.fleet.celery.folder_broker:Transport"
            self.conf.broker_transport_options = {"folder": str(settings.private_folder("broker"))}

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self._url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self._url, **options)


def _kombu_url(broker: BrokerUrl) -> str:
    """kombu takes its other options apart from the URL, and needs the login with each sentinel."""
    url = ";".join(f"{broker.scheme}://{broker.login}{address}{broker.path}" for address in broker.addresses)
    if database := broker.options.get("virtual_host"):
        return f"{url}?virtual_host={database}"
    return url


def _transport_options(broker: BrokerUrl) -> dict[str, Any]:
    if broker.is_rabbitmq:
        return {"read_timeout": _TIMEOUT_SECONDS, "write_timeout": _TIMEOUT_SECONDS}
    # A wake-up needs no redelivery, and Celery would crash if it lost the broker with one unacknowledged.
    options: dict[str, Any] = {"ack_emulation": False, "priority_steps": [0], **_REDIS_SOCKET}
    if broker.scheme == "sentinel":
        options["master_name"] = broker.options["master_name"]
        options["sentinel_kwargs"] = {"password": broker.options.get("sentinel_password"), **_REDIS_SOCKET}
    return options


def _tls_options(broker: BrokerUrl) -> dict[str, Any] | None:
    """kombu's default is to check neither the server's certificate nor its name."""
    if broker.scheme not in ("rediss", "amqps"):
        return None
    given = broker.options
    checks_certificate = given.get("ssl_cert_reqs", "required").lower().endswith("required")
    checks_name = checks_certificate and given.get("ssl_check_hostname", "true").lower() == "true"
    options: dict[str, Any] = {name: given.get(f"ssl_{name}") for name in ("ca_certs", "certfile", "keyfile")}
    options["cert_reqs"] = ssl.CERT_REQUIRED if checks_certificate else ssl.CERT_NONE
    if broker.is_rabbitmq:
        # py-amqp checks the name if, and only if, it is given one.
        if checks_name:
            options["server_hostname"] = urlsplit(broker.name).hostname or "localhost"
        return options
    return {f"ssl_{name}": value for name, value in options.items()} | {"ssl_check_hostname": checks_name}
