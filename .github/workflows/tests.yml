name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

  lowest:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test-lowest

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash # PowerShell would carry on after a command that fails
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install from a wheel, without extras
        run: python -m pip install --constraint constraints.txt .
      - name: Train, evaluate and report, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          hairpin train race --steps 5000 --out run
          hairpin eval run --episodes 4 --video run.mp4
          hairpin report run
      - name: Test
        run: |
          python -m pip install --constraint constraints.txt --editable ".[dev]"
          python -m pytest --numprocesses 2 --dist loadfile
