"""Acting agents: the base class, task tools, and the agents that a config can name."""
