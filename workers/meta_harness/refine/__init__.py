"""Refinement on the fleet: propose, race, confirm, and ask a person. docs/reference/refinement.md is the manual.

Start at worker.py and phases/loop.py. planning/ reads the config at submit, proposers/ makes candidates, and
candidates/ checks and scores them. promotion.py is the test of a gain. state.py is the result, which
view.py and report.py show.
"""
