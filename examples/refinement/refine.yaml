# Improves prompt.md from the judge's feedback, offline. The tickets are made up.
#   dispatch refine refine.yaml --max-rounds 3
data: {tasks: tasks.jsonl, train: train.txt, test: test.txt}
agent: {name: "agent.py:route", concurrency: 8}
judge: {path: judge.py, name: by_topic, score_range: [0, 1]}

refine:
  adapter: prompt.md
  proposer: {function: "propose.py:propose"}
  candidates: 3
  confirm_repeats: 1  # This agent always gives the same answer.
  cost_per_trial_usd: 0
