"""Runs the local fleet's supervisor. Its first nodes are forks of it, so `ps` shows them under the same command."""

from dispatch import garbage

if __name__ == "__main__":
    # This comes before the imports, which it speeds up.
    garbage.collect_rarely()

    from dispatch.fleet.supervision.supervisor import supervise

    supervise()
