# Lints, type-checks and tests every pull request and every push to main.
name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      # The runner has Chromium. `.ci/run` installs system packages only as root.
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq --no-install-recommends texlive-latex-recommended poppler-utils
      - run: bash .ci/run
