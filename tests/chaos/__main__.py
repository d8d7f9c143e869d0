"""`make chaos`: a big run on three nodes, PostgreSQL and Redis, under random faults."""

import argparse
import sys

from tests.chaos.simulation import simulate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--cards", type=int, default=5000)
parser.add_argument("--faults", type=int, default=120)
parser.add_argument(
    "--unfenced", dest="fenced", action="store_false", help="take the fence out; this must fail"
)
report = simulate(**vars(parser.parse_args()))
print(
    f"{report.cards:,} cards, {report.executions:,} executions, {report.faults.total()} faults, {report.seconds:.0f} s"
)
for fault, count in sorted(report.faults.items()):
    print(f"  {count:3} {fault}")
print(*report.violations[:20], f"{len(report.violations)} violations", sep="\n")
sys.exit(bool(report.violations))
