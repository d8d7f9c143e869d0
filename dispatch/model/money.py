"""How an amount of money is shown."""

import math


def format_usd(amount: float | None) -> str:
    """In cents, or to three significant digits below ten cents, since one call to a model may cost far less."""
    if amount is None:
        return "unknown"
    if not 0 < amount < 0.1:
        return f"${amount:,.2f}"
    decimals = 2 - math.floor(math.log10(amount))
    return f"${amount:.{decimals}f}".rstrip("0").ljust(len("$0.00"), "0")
