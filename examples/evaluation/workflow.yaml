# dispatch submit workflow.yaml --map runtime-map.yaml --wait
workflow_id: judged-reply
stages:
  - id: draft
    role: writer
    params: {instruction: Tell the customer that their refund is on its way.}
  - id: check
    role: checker
    revise: {stage: draft, max: 2}
  - id: evaluate
    role: evaluator
