"""Runs an agent on tasks, judges its answers, and compares the results.

Start at worker.py. At submit, preflight/ makes a `Suite` of the config/ and the tasks/. The worker then records a
`Design`, and spawns two cards for each trial of its `Schedule`. results/ sums them up, and reads them back for the
commands/ and the board's view.
"""
