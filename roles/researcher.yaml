description: Investigates a question and returns findings, each with its evidence and source.
adapter: hermes-live
config: {profile: herresearch, deadline_ms: 1800000}
