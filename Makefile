# Each target first sets up VENV, and builds and installs the package there.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.11.0

bin := $(abspath $(VENV))/bin
sources := $(shell find csrc cmake python -type f -not -name '*.pyc' -not -path '*.egg-info/*') \
	CMakeLists.txt setup.py
export PATH := $(bin):$(PATH)
export FLAGGEMS_CPP_BUILD_DIR ?= $(abspath build/cmake)

.PHONY: demo test benchmark lint install

demo: install
	$(bin)/python -m flaggems_cpp

test: install
	$(bin)/python -m pytest $(ARGS)

benchmark: install
	$(bin)/python benchmarks/run.py $(ARGS)

lint: install
	$(bin)/python -m pip install -q -r .ci/requirements-lint.txt
	.ci/lint

install: $(VENV)/.installed

$(VENV)/.requirements: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(bin)/python -m pip install -q '$(TORCH)' -r requirements-dev.txt
	touch $@

$(VENV)/.installed: $(VENV)/.requirements pyproject.toml $(sources)
	rm -rf build/lib.*
	$(bin)/python -m pip install -v --no-build-isolation --no-deps .
	touch $@
