"""`dispatch` with one of its safeguards taken out, to show that the checker notices. The first argument names it."""

import sys

from dispatch.cli import main
from dispatch.store.moves import leases
from dispatch.store.sql import locks

safeguard = sys.argv.pop(1)
if safeguard == "fence":
    leases.is_held = lambda transaction, card, lease: card is not None
else:
    locks.take_limits = lambda connection, names: None
main()
