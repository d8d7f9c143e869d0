"""A number with its noun."""


def counted(amount: int, noun: str) -> str:
    """As in "1 card" and "1,200 cards"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
