# `--map mock`: the ready roles, offline. Roles without a fixture get synthesized evidence.
environment_id: mock
roles:
  researcher: {use: researcher, mode: mock, config: {mock_evidence_file: fixtures/research.json}}
  librarian: {use: librarian, mode: mock}
  writer: {use: writer, mode: mock}
  developer: {use: developer, mode: mock}
  person: {use: person, mode: mock}
