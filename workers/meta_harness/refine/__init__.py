"""Refinement on the fleet: propose, race, confirm, and ask a person. docs/workers/refinement.md is the manual.

Start at worker.py and phases/loop.py. planning/ reads the config at submit, proposers/ makes candidates, and
candidates/ checks and scores them. racing.py and promotion.py are the statistics. state.py is the result, which
view.py and report.py show.
"""
