"""Runs candidates' code in isolation.

`host` is a long-lived process that forks once for each call, `jail` builds its command line, and `warm` starts it and
talks to it. `executor` and `assembly` turn its replies into Gram matrices.
"""
