# Offline: Hermes answers from fixtures, and the other workers really run. live.yaml takes Hermes live.
roles:
  researcher: {use: researcher, mode: mock, config: {mock_evidence_dir: fixtures}}
  writer: {use: writer, mode: mock, config: {mock_evidence_dir: fixtures}}
  critic:
    adapter: judge
    config: {judge: contains, expected: rollback, ignore_case: true}
  evaluator:
    adapter: eval
    config: {config: ../evaluation/tickets.yaml, adapter: ../evaluation/adapter, repeats: 1}
  refiner:
    adapter: refine
    config: {config: ../refinement/refine.yaml, max_rounds: 2, candidates: 2}
  scorer:
    adapter: kernel
    limits: {concurrency: 2}
    config: {data: ../kernels/data.csv, candidates: ../kernels/candidates, options: {y: level, ahead: 2}}
