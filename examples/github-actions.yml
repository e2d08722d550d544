# Save as .github/workflows/leaks.yml. Make the baseline once, and commit it:
#   leakline check --save-baseline leaks.toml -- python train.py --steps 200
name: leaks
on: pull_request
permissions:
  contents: read
jobs:
  leaks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # List leakline in requirements.txt, by its wheel or its git address.
      - run: pip install -r requirements.txt
      - run: leakline run --quiet -o trace -- python train.py --steps 200
      - run: leakline check trace --baseline leaks.toml --markdown >> "$GITHUB_STEP_SUMMARY"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: trace
          path: trace
