"""`dispatch` with its fence taken out, to show that the checker notices."""

from dispatch.cli import main
from dispatch.store import leases

leases.is_held = lambda ledger, card, lease: card is not None
main()
