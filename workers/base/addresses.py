"""Where a key may be sent. Runners import this: standard library only."""

from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    """Whether the address is this machine's. A call to it must not go to a proxy, which would see its key."""
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host.removesuffix(".") == "localhost"
    # Servers print 0.0.0.0 as their address, and a call to it stays on this machine.
    return address.is_loopback or address.is_unspecified


def travels_in_clear(url: str) -> bool:
    """Whether what is sent to this address can be read on the network."""
    return urlsplit(url).scheme == "http" and not is_loopback(url)


def proxy_bypass(environment: Mapping[str, str], url: str | None = None) -> dict[str, str]:
    """The variables that keep another program's loopback calls, such as those to `url`, away from a proxy."""
    listed = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    has_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment)
    if not has_proxy or listed == "*":
        return {}
    hosts = [*listed.split(","), "localhost", "127.0.0.1", "::1"]
    if url and is_loopback(url):
        hosts.append(urlsplit(url).hostname or "")
    distinct_hosts = dict.fromkeys(filter(None, hosts))
    value = ",".join(distinct_hosts)
    return {"NO_PROXY": value, "no_proxy": value}
