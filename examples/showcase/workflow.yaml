# Every kind of worker in one run. `dispatch demo` submits this with runtime-map.yaml.
workflow_id: showcase
stages:
  - id: research
    role: researcher
    params:
      instruction: List the risks of letting an agent route our support tickets.
      evidence_contract: {require_structured_findings: true}

  - id: evaluate  # How well does today's router do?
    role: evaluator

  - id: tune  # Can its prompt be made better? A real gain waits for a person.
    role: refiner

  - id: forecast  # Which kernel fits a made-up series best? One card per candidate.
    role: scorer
    for_each: [smooth.json, trend_and_cycle.json, on_a_circle.json, not_a_kernel.json]

  - id: draft
    role: writer
    inputs: {risks: research.output.fields.findings, score: evaluate.summary}
    params: {instruction: Write a short plan for the launch of the router.}

  - id: vet  # A judge sends a weak draft back.
    role: critic
    revise: {stage: draft, max: 2}

  - id: review
    type: human_gate
    prompt: May the router launch with this plan?
    inputs: {plan: vet.summary, refinement: tune.summary}
    depends_on: [forecast]

  - id: report
    type: report
    depends_on: [review]
