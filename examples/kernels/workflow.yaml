# Scores each candidate on its own card. It needs no model and no network.
workflow_id: score-kernels
stages:
  - id: score
    role: scorer
    for_each: [smooth.json, trend_and_cycle.json, on_a_circle.json, not_a_kernel.json]
