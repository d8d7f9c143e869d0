"""Reads a store's URL. No message here holds a password, or what may be a part of one."""

import re

from sqlalchemy import URL, exc, make_url

from dispatch.model.errors import BadInput

_EXPECTED = "the store URL should start with sqlite:/// or postgresql://"
_BAD_ADDRESS = "the store URL has a bad host or port. In a password, write @ as %40"
# The login ends where SQLAlchemy takes it to end.
_POSTGRES = re.compile(
    r"postgres(?:ql(?:\+psycopg)?)?://(?P<login>[^:/]*(?::[^@]*)?@)?(?P<hosts>[^/?]*)(?P<rest>.*)", re.DOTALL
)
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]{0,5}))?")


def parse(written: str | URL) -> URL:
    if isinstance(written, str) and (parts := _POSTGRES.fullmatch(written)):
        return _postgres_url(parts["login"] or "", parts["hosts"], parts["rest"])
    try:
        url = make_url(written)
    except (exc.ArgumentError, ValueError):
        raise BadInput(_EXPECTED) from None
    if url.drivername == "postgresql+psycopg":
        return url
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadInput(f"{_EXPECTED}, and name a file or a database")
    if url.query:
        raise BadInput(f'a SQLite store\'s URL takes no options. Remove "{next(iter(url.query))}"')
    return url


def name_of(url: URL) -> str:
    """For messages: the file, or the URL without its password and options."""
    if url.drivername == "sqlite":
        return str(url.database)
    hosts = ",".join(url.normalized_query.get("host", [url.host or ""])).split(",")
    ports = ",".join(url.normalized_query.get("port", [str(url.port or "")])).split(",")
    if len(ports) != len(hosts):
        ports = [ports[0]] * len(hosts)
    user = f"{url.username}@" if url.username else ""
    return f"postgresql://{user}{','.join(map(_address, hosts, ports))}/{url.database or ''}"


def _address(host: str, port: str) -> str:
    if host.count(":") > 1:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


def _postgres_url(login: str, hosts: str, rest: str) -> URL:
    # A password with an @ in it spills into the later parts, which messages quote.
    if "@" in hosts + rest:
        raise BadInput(_BAD_ADDRESS)
    addresses = [_host_and_port(address) for address in hosts.split(",")]
    # SQLAlchemy would drop such an option in silence.
    if not all(option.partition("=")[2] for option in rest.partition("?")[2].split("&") if option):
        raise BadInput("each option of the store URL should be NAME=VALUE. In a password, write & as %26")
    if len(addresses) == 1:
        return make_url(f"postgresql+psycopg://{login}{hosts}{rest}")
    # libpq lists several servers as HOST:PORT,HOST:PORT. SQLAlchemy takes such a list only as options.
    names, ports = zip(*addresses, strict=True)
    url = make_url(f"postgresql+psycopg://{login}{rest}")
    if url.query.keys() & {"host", "port"}:
        raise BadInput("the store URL lists its servers, so it should have no host or port among its options")
    return url.update_query_dict({"host": ",".join(names), "port": ",".join(ports)})


def _host_and_port(address: str) -> tuple[str, str]:
    parts = _ADDRESS.fullmatch(address)
    if parts is None or address.endswith(":"):
        raise BadInput(_BAD_ADDRESS)
    return parts["ipv6"] or parts["name"], parts["port"] or ""
