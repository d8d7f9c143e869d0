description: Looks things up in the team's own documents, and names the page behind each answer.
adapter: hermes-live
config: {profile: herwiki, deadline_ms: 900000}
