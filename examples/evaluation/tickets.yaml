# dispatch eval tickets.yaml --adapter adapter --baseline none
data: {tasks: tasks.jsonl}
agent: {name: "agent.py:run", concurrency: 4}
judge: {name: exact, field: team}
eval: {repeats: 2}
