roles:
  repairer:
    adapter: repair
    config:
      # The card waits for whatever is not named here: the run, the proposal and the decision.
      brief: brief.json
      world: world.json
      operation_plan: plan.json
