"""`make chaos`: a big run on three nodes, PostgreSQL and Redis, under random faults."""

import argparse
import sys

from tests.chaos.storm import storm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--cards", type=int, default=5000)
parser.add_argument("--faults", type=int, default=120)
parser.add_argument(
    "--unfenced", dest="fenced", action="store_false", help="take the fence out; this must fail"
)
after = storm(**vars(parser.parse_args()))
print(
    f"{after.cards:,} cards, {after.executions:,} executions, {after.faults.total()} faults, {after.seconds:.0f} s"
)
for fault, count in sorted(after.faults.items()):
    print(f"  {count:3} {fault}")
print(*after.violations[:20], f"{len(after.violations)} violations", sep="\n")
sys.exit(bool(after.violations))
