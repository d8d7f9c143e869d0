# What to do. runtime-map.yaml says who does it.
workflow_id: release-risks
stages:
  - id: research
    role: researcher
    params: {instruction: List the risks of the next release. Give the evidence and source of each.}

  - id: check
    role: checker
    for_each: research.output.fields.findings  # one card per finding
    retry: {max: 2}

  - id: draft
    role: writer
    inputs: {brief: research.summary, risks: check.output}
    params: {instruction: Write a short note on the risks that have a source.}

  - id: review
    type: human_gate
    prompt: May this note go out?
    revise: {stage: draft, max: 3}  # lets `dispatch reject --needs-changes` ask for a new draft

  - id: report
    type: report
    depends_on: [review]
