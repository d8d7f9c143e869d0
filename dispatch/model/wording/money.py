"""How an amount of money is reported and shown."""

import math

# Ten cards of 0.1 USD fit a budget of 1 USD, whatever floating point says.
ROUNDING_USD = 1e-9


def rounded_usd(amount: float) -> float:
    """Without the noise that adding floats leaves."""
    return round(amount, 10)


def rounded_up_usd(amount: float) -> float:
    """To the next cent, so that a person who types what they are shown has typed enough."""
    return math.ceil(round(amount * 100, 6)) / 100


def known_usd(amount: float, *, has_unknown: bool) -> float | None:
    """A sum of what is known. None if nothing is, since $0 would say that the work was free."""
    return None if has_unknown and not amount else rounded_usd(amount)


def format_usd(amount: float | None) -> str:
    """In cents, or to three significant digits below ten cents, since one call to a model may cost far less."""
    if amount is None:
        return "unknown"
    if not 0 < amount < 0.1:
        return f"${amount:,.2f}"
    decimals = 2 - math.floor(math.log10(amount))
    return f"${amount:.{decimals}f}".rstrip("0").ljust(len("$0.00"), "0")


def format_budget(amount: float | None) -> str:
    """With every digit that was given. Rounded, a budget of 1.999 would seem to reach a limit of $2.00."""
    if amount is None or rounded_usd(amount) == round(amount, 2):
        return format_usd(amount)
    return f"${amount:,.10f}".rstrip("0")
