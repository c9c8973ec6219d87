name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The tests take their servers from Debian's packages.
    container: golang:1.26-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # integration/compat builds the last release
      - run: git config --global --add safe.directory "$PWD"
      - uses: mamba-org/setup-micromamba@v2 # Kubernetes and some tools come from conda-forge
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: apt-get update && apt-get install --yes python3-venv
      - run: .ci/run
