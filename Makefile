# make sweep TASK=mpv|single|segmentation [DATA=path] [ARGS="key=value ..."]
# make study [SIZE=cpu|paper] [ARGS="key=value ..."]
# make results [STUDY=folder]
# make test
# make install
# make docs
# make torch [TORCH=requirement-or-wheel] [TORCH_INDEX=url]

PYTHON ?= python3
VENV ?= .venv
# Set with := so that only the command line changes them, and not a stray environment variable.
TASK := mpv
DATA :=
ARGS :=
SIZE := cpu
STUDY :=
TORCH :=
TORCH_INDEX :=

BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --disable-pip-version-check
# The pins, less torch's once `make torch` has installed another.
PINS := $(VENV)/constraints.txt
WRITE_PINS := if [ -e $(VENV)/.own-torch ]; then grep -v '^torch==' constraints.txt; \
	else cat constraints.txt; fi > $(PINS)
INSTALL := $(WRITE_PINS) && $(PIP_INSTALL) --constraint $(PINS)
# Idle threads would spin, on the cores that the other test processes need.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 \
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
# The tests start many interpreters, which would each compile the same files again.
unexport PYTHONDONTWRITEBYTECODE

# Checked as the file is read, so that a misspelt task does not wait for the install.
TASKS := $(basename $(notdir $(wildcard sweeps/*.yaml)))
ifneq ($(filter sweep,$(or $(MAKECMDGOALS),sweep)),)
ifneq ($(wildcard sweeps/$(TASK).yaml),sweeps/$(TASK).yaml)
$(error TASK is '$(TASK)', but must be one of: $(TASKS))
endif
endif

ifneq ($(value TORCH)$(value TORCH_INDEX),)
ifneq ($(firstword $(MAKECMDGOALS)),torch)
$(error TORCH and TORCH_INDEX belong to `make torch`. Run that once, and later commands keep its build)
endif
endif

.PHONY: install docs torch sweep study results test test-slow test-install test-slurm test-kills lint geant4 triton minkowski sample bench gpu-check

# The path travels in the environment, so the shell never reads it as code or as a glob.
sweep: export SWEEP_DATA := $(value DATA)
sweep: $(VENV)/.installed
	@set -f; $(BIN)/python -m lightning_uq sweep sweeps/$(TASK).yaml \
		$${SWEEP_DATA:+"data.path=$$SWEEP_DATA"} $(ARGS)

install: $(VENV)/.installed

# Every page is read again, since Sphinx warns of a broken link only in a page that it builds.
docs: $(VENV)/.installed-docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --write-all --quiet docs docs/_build
	@echo "Open docs/_build/index.html"

study: geant4
	@set -f; $(BIN)/python -m scripts.study --size $(SIZE) $(ARGS)

# Writes docs/results.md and the README's table, from a finished study or from docs/results.json.
results: $(VENV)/.installed
	$(BIN)/python -m scripts.study.page $(STUDY)

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow and not slurm" $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow $(ARGS)

test-slurm: $(VENV)/.installed-dev
	scripts/with-slurm $(BIN)/python -m pytest tests/experiment/sweeps/launchers -m slurm \
		--numprocesses=2 --dist=loadfile $(ARGS)

test-install: $(VENV)/.installed-dev
	scripts/check-install $(BIN)/python

test-kills: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.kill_sweeps $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

geant4: $(VENV)/.installed-geant4
	$(BIN)/python -m lightning_uq fetch-geant4-data

triton: $(VENV)/.installed-triton

minkowski: $(VENV)/.installed
	scripts/install-minkowski $(VENV)

gpu-check: $(VENV)/.installed-dev triton
	PATH="$(abspath $(BIN)):$$PATH" scripts/gpu-check

sample: geant4
	rm -rf $(VENV)/sample
	$(BIN)/python -m lightning_uq simulate multi --events 600 --seed 2302 --labels 1 --output $(VENV)/sample/multi.h5
	$(BIN)/python -m lightning_uq simulate single --events 1500 --seed 2302 --labels 1 --output $(VENV)/sample/single.h5
	mv $(VENV)/sample/*.h5 lightning_uq/data/sample/

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.sparse_engines
	$(BIN)/python -m benchmarks.torch_engine
	$(BIN)/python -m benchmarks.graph_features
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.store_reads
	$(BIN)/python -m benchmarks.passes
	$(BIN)/python -m benchmarks.predict
	$(BIN)/python -m benchmarks.fine_tuning
	$(BIN)/python -m benchmarks.metric_error
	$(BIN)/python -m benchmarks.intervals
	$(BIN)/python -m benchmarks.selection

define MAKE_VENV
@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.12")'
$(PYTHON) -m venv $(VENV)
endef

# pip takes all builds of one version to be the same, so it must be made to replace another.
torch: export OWN_TORCH := $(or $(value TORCH),$(shell grep '^torch==' constraints.txt))
torch: export OWN_TORCH_INDEX := $(value TORCH_INDEX)
torch:
	$(MAKE_VENV)
	$(PIP_INSTALL) --force-reinstall $${OWN_TORCH_INDEX:+"--index-url=$$OWN_TORCH_INDEX"} "$$OWN_TORCH"
	@touch $(VENV)/.own-torch
	$(INSTALL) --editable .
	@touch $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(MAKE_VENV)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) --editable '.[$*]'
	@touch $@
