data: {tasks: tasks.jsonl}
agent: {name: react, params: {prompt: prompt.md}}
model: {backend: lab, model: small}
backends:
  lab: {key_required: false, prices: {small: {input: 0.1, output: 0.4}}}  # its address is in LAB_BASE_URL
judge: {name: exact, field: team}
