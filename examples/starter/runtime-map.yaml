# Who does the work, and how. A role's mode is dry-run, mock or live.
roles:
  researcher:
    use: researcher  # a ready role: a Hermes agent
    mode: mock
    config: {mock_evidence_file: fixtures/research.json}

  writer: {use: writer, mode: mock}  # no fixture, so its evidence is synthesized

  checker:
    adapter: function
    config: {function: "steps.py:check", deadline_ms: 60000}
    limits: {concurrency: 4}
