roles:
  writer:
    adapter: pipeline
    config:
      agent: react
      params:
        # Answers from a script. A real model is named as in `model: openai/gpt-5-mini`.
        model:
          provider: scripted
          replies:
            - Your refund is on its way.
            - {when: working days, content: Your refund will reach you within five working days.}
  checker:
    adapter: judge
    config: {judge: contains, expected: working days, pass_score: 1}
  evaluator:
    adapter: eval
    config: {config: tickets.yaml, adapter: adapter, repeats: 1}
