"""`make chaos`: many runs on three nodes, PostgreSQL, PgBouncer and Redis, under random faults."""

import argparse
import sys
from collections import defaultdict

from tests.chaos.simulation import simulate

_SHOWN_OF_A_KIND = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=500)
parser.add_argument(
    "--big-cards", type=int, default=6000, help="the size of the run that is cancelled and retried"
)
parser.add_argument("--only", default="", metavar="REGEX", help="deal only the faults whose names match")
parser.add_argument("--without", choices=["fence", "limit-lock"], help="take a safeguard out; this must fail")
parser.add_argument("--keep", metavar="DIR", help="save the logs, the trail and a dump of the store there")
report = simulate(**vars(parser.parse_args()))

print(f"{report.faults.total()} faults in {report.seconds:.0f} s")
for fault, count in sorted(report.faults.items()):
    print(f"  {count:3} {fault}")
print(f"{report.runs} runs, {report.cards:,} cards, {report.executions:,} executions")
print("events:", ", ".join(f"{count:,} {kind}" for kind, count in report.events.most_common()))
print(f"{report.moves_cut_short} moves were cut short, and PostgreSQL detected {report.deadlocks} deadlocks")
by_kind = defaultdict(list)
for violation in report.violations:
    by_kind[violation.partition(":")[0]].append(violation)
for kind, found in by_kind.items():
    print(*found[:_SHOWN_OF_A_KIND], sep="\n")
    if len(found) > _SHOWN_OF_A_KIND:
        print(f"{kind}: and {len(found) - _SHOWN_OF_A_KIND:,} more")
print(f"{len(report.violations):,} violations")
sys.exit(bool(report.violations))
