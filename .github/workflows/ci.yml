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

env:
  CARGO_INCREMENTAL: 0
  CARGO_TERM_COLOR: always

jobs:
  linux:
    runs-on: ubuntu-latest
    # Debian 12's Mesa silently ends long shader loops, which the tests must meet.
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install
      # Metal on macOS, and Direct3D's software adapter on Windows.
      - run: cargo xtask test --require gpu

  packages:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install && rustup toolchain install 1.94 --profile minimal
      - run: cargo xtask msrv
      - run: cargo xtask consumer
      - if: github.event_name == 'pull_request'
        run: |
          cargo install --locked cargo-semver-checks
          cargo xtask semver "$BASE"
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
