"""The variables that any program needs. Runners import this: standard library only."""

from collections.abc import Mapping

_BASE_NAMES = {
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
    *("VIRTUAL_ENV", "PYTHONPATH", "LD_LIBRARY_PATH", "DISPATCH_CONTAINER_ENGINE"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
}
_BASE_PREFIXES = ("LC_", "XDG_")
# It is set only within a sandbox, to that sandbox's `network`.
SANDBOX_VARIABLE = "DISPATCH_SANDBOX"


def base_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Only what a program needs to run on this machine: paths, the locale, certificates and proxies."""
    return {
        name: value
        for name, value in environment.items()
        if name in _BASE_NAMES or name.startswith(_BASE_PREFIXES)
    }
