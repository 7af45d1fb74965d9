name: CI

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
  checks:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    # .ci/run installs Debian's packages and starts Slurm, as root. The capabilities and the AppArmor
    # setting are for the tests that make network namespaces.
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --init --shm-size 2g --cap-add NET_ADMIN --cap-add SYS_ADMIN --security-opt apparmor=unconfined
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
        env:
          PYTHON: python${{ matrix.python }}

  lowest:
    name: The lowest dependencies
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 2g
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make test-lowest PYTHON=python3.11
