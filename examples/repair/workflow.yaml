stages:
  - id: repair
    role: repairer
    params:
      instruction: Find out why the support agent refunds the wrong amount.
