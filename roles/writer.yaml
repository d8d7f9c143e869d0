description: Turns other stages' results into a plan, a draft or a decision for a person to approve.
adapter: hermes-live
config: {profile: herorches, deadline_ms: 1800000}
