"""Reads a broker's URL, and refuses any broker or option that Dispatch is not tested with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")
_OPTIONS_BY_SCHEME = {
    "redis": (),
    "rediss": _TLS_OPTIONS,
    "redis+socket": ("virtual_host",),
    "sentinel": ("master_name", "sentinel_password"),
    "amqp": (),
    "amqps": _TLS_OPTIONS,
}
_NUMBERED_DATABASES = ("redis", "rediss", "sentinel")
_CHOICES = {
    "ssl_cert_reqs": ("required", "none", "cert_required", "cert_none"),
    "ssl_check_hostname": ("true", "false"),
}
_SUPPORTED = "Redis (redis://, rediss://, redis+socket://), Redis Sentinel (sentinel://) or RabbitMQ (amqp://, amqps://)"
_BAD_ADDRESS = "has a bad host or port. In a password, percent-encode / ? # @ [ and ]"
NO_CLUSTER = f"Redis Cluster is not supported. Use {_SUPPORTED}"


@dataclass(frozen=True)
class BrokerUrl:
    scheme: str
    # "host:port" of the server, or of each sentinel.
    addresses: tuple[str, ...]
    # "user:password@", or empty.
    login: str
    path: str
    options: dict[str, str]

    @classmethod
    def parse(cls, url: str) -> "BrokerUrl":
        """Raises ValueError, with a message that holds no password."""
        scheme = _scheme(url)
        if ";" in url and scheme != "sentinel":
            raise ValueError("only sentinel:// may list several servers. In a password, write ; as %3B")
        parts = [_split(each, scheme) for each in url.split(";")]
        logins = {part.netloc[: part.netloc.rfind("@") + 1] for part in parts} - {""}
        paths = {part.path for part in parts} - {""}
        if len(logins) > 1 or len(paths) > 1:
            raise ValueError("the sentinels' URLs should agree on the password and the database")
        path = "".join(paths)
        if scheme in _NUMBERED_DATABASES and not re.fullmatch(r"/?[0-9]*", path):
            raise ValueError("the database should be a number, as in /0")
        options = {name: value for part in parts for name, value in _options(part.query)}
        _check_options(scheme, options)
        addresses = tuple(part.netloc.rpartition("@")[2] for part in parts)
        return cls(scheme, addresses, "".join(logins), path, options)

    @property
    def name(self) -> str:
        """The URL without its login and options, for messages."""
        return ";".join(f"{self.scheme}://{address}{self.path}" for address in self.addresses)

    @property
    def is_rabbitmq(self) -> bool:
        return self.scheme in ("amqp", "amqps")


def _scheme(url: str) -> str:
    scheme, separator, _ = url.partition("://")
    if not separator or not scheme.replace("+", "").replace("-", "").isalnum():
        raise ValueError(f"should be the URL of {_SUPPORTED}")
    if "cluster" in scheme:
        raise ValueError(NO_CLUSTER)
    if scheme not in _OPTIONS_BY_SCHEME:
        raise ValueError(f"{scheme}:// is not a broker that Dispatch is tested with. Use {_SUPPORTED}")
    return scheme


def _split(url: str, scheme: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        # The error would quote what it took for the port, which may be a part of the password.
        raise ValueError(_BAD_ADDRESS) from None
    # A password with one of those signs in it spills into the later parts, which messages quote.
    if "#" in url or "@" in parts.query or ("@" in parts.path and scheme != "redis+socket"):
        raise ValueError(_BAD_ADDRESS)
    if parts.scheme != scheme:
        raise ValueError(f"every URL in the list should start with {scheme}://")
    return parts


def _options(query: str) -> Iterator[tuple[str, str]]:
    # `parse_qsl` would drop an option with no value, and turn the + of a password into a space.
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        yield name, unquote(value)


def _check_options(scheme: str, options: dict[str, str]) -> None:
    known = _OPTIONS_BY_SCHEME[scheme]
    for name, value in options.items():
        if name not in known:
            raise ValueError(f'{scheme}:// has no option "{name}". It takes {", ".join(known) or "none"}')
        if not value:
            raise ValueError(f"{name} has no value")
        if name in _CHOICES and value.lower() not in _CHOICES[name]:
            raise ValueError(f"{name} should be {_CHOICES[name][0]} or {_CHOICES[name][1]}")
    if scheme == "sentinel" and "master_name" not in options:
        raise ValueError("should end with ?master_name=NAME, the name under which the sentinels know Redis")
