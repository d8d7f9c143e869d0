"""Runs an agent on tasks, judges its answers, and compares the results.

Start at worker.py. At submit, preflight/ makes a `Suite` for each arm of the config/, from the tasks/. The worker then
records each arm's `Design`, and spawns the cards of its `Schedule`. summaries/ sums them up. results/ reads them back
and compares them, and reports/ lays them out for the commands/ and the board's view/.
"""
