name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: make test FULL=1
      - run: make lint

  windows:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make windows
      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v4
        with:
          name: windows
          path: build/windows/tenon

  # The files stay with the run. Nothing is published.
  wheels:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      matrix:
        machine: [x86_64, aarch64]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow the namespace in which QEMU is registered
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make wheel ARGS="--machines ${{ matrix.machine }}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.machine }}
          path: |
            build/wheel/*.whl
            build/wheel/*.tar.gz
