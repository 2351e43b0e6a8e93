name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Make room for two torches
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - name: Install nvcc
        run: |
          pip install --target "$RUNNER_TEMP/cuda" 'cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,curand]==13.0.*'
          echo "$RUNNER_TEMP/cuda/nvidia/cu13/bin" >>"$GITHUB_PATH"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
        env:
          CUDAHOSTCXX: g++-12 # nvcc 12.0 takes no newer one.

  wheel:
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: .ci/wheel python 13
        env:
          CXX: g++-12
          CUDAHOSTCXX: g++-12
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
