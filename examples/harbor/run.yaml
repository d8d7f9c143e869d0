# Two tasks in Harbor's format. They need Docker or Podman: see docs/reference/containers.md.
data: {harbor: tasks}
agent: oracle
