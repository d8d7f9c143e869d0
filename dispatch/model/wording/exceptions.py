"""An exception from users' code, in words. Runners import this: standard library only."""

from dispatch.model.security.certificates import with_certificate_advice
from dispatch.model.wording.extras import EXTRAS


def describe_exception(error: BaseException) -> str:
    """Its kind and message, and the cure if that is known: for a missing extra or a refused certificate."""
    kind = type(error).__name__
    message = f"{kind}: {error}" if str(error) else kind
    for extra in EXTRAS:
        if isinstance(error, ModuleNotFoundError) and error.name == extra.module:
            return f"{message}. {extra.advice}"
    return with_certificate_advice(message, error)
