"""`dispatch` with its fence taken out, to show that the checker notices."""

from dispatch.cli import main
from dispatch.store.moves import leases

leases.is_held = lambda transaction, card, lease: card is not None
main()
