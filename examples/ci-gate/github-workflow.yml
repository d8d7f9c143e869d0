# Copy this to .github/workflows/evaluate.yml, in a repository with this folder's files at its root.
name: Evaluate
on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # The repository variable DISPATCH_PACKAGE says where your team installs Dispatch from, such as a git+https URL.
      - run: pip install "$PACKAGE"
        env: {PACKAGE: "${{ vars.DISPATCH_PACKAGE }}"}
      # For a real model, leave out `python stand_in.py`, name the model as you did for the baseline, and add its key:
      #   env: {OPENAI_API_KEY: "${{ secrets.OPENAI_API_KEY }}"}
      - name: Gate
        run: >-
          python stand_in.py dispatch eval tickets.yaml --baseline baseline --fail-on worse --fail-under 0.8
          --budget-usd 5 --junit reports/junit.xml --report reports/report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: evaluation, path: reports}
