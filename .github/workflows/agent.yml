name: the agent on Windows and macOS
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2025, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: python -m pip install -e ".[dev]"
      - name: What needs no signals and no sandbox
        run: >-
          python -m pytest tests/edge_agent/worker tests/edge_agent/data/test_cache.py tests/edge_agent/machine/test_limits.py
          tests/potluck/codecs tests/potluck/job tests/potluck/transport/test_text_forms.py
      - run: edge-agent doctor --accelerator cpu # hosted Macs have a GPU that does not work
      - name: Real agents train with a real coordinator
        run: coordinator demo --agents 2 --rounds 2
