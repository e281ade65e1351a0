PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# make accepts any NAME=value, so a misspelt one would silently run the defaults.
OPTIONS := PROFILE TASK SEEDS JOBS ONLY DEVICE PYTHON DIDA_DATA DIDA_RUNS
GIVEN := $(foreach name,$(.VARIABLES),$(if $(findstring command line,$(origin $(name))),$(name)))
ifneq ($(filter-out $(OPTIONS),$(GIVEN)),)
$(error there is no option $(filter-out $(OPTIONS),$(GIVEN)). The options are $(OPTIONS))
endif
# The shell reads each value from the environment, so none is ever parsed as a command.
flag = $(if $($(1)),--$(2)="$$$(1)")

.PHONY: help reproduce figures tune safety benchmark gpu-check test slurm-check wheel-check lint lab notebooks site

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1	/p' Makefile | expand -t 12

reproduce: $(READY)  ## Train, and run every notebook: [PROFILE=demo|full] [TASK=] [SEEDS=] [JOBS=] [ONLY=] [DEVICE=]
	@$(BIN)/dida reproduce $(call flag,PROFILE,profile) $(call flag,TASK,task) $(call flag,SEEDS,seeds) \
		$(call flag,JOBS,jobs) $(call flag,ONLY,only) $(call flag,DEVICE,device)

figures: $(READY)  ## Redraw figures/ from the committed records
	@$(BIN)/dida figures

tune: $(READY)  ## Search the settings of each method: [TASK=] [JOBS=] [DEVICE=]
	@$(BIN)/dida tune $(call flag,TASK,task) $(call flag,JOBS,jobs) $(call flag,DEVICE,device)

safety: $(READY)  ## Measure dida fit on pairs of domains with known answers: [ONLY=missing] [JOBS=] [DEVICE=]
	@$(BIN)/dida safety $(call flag,ONLY,only) $(call flag,JOBS,jobs) $(call flag,DEVICE,device)

benchmark: $(READY) .venv-peers/.installed  ## Time us against skada and pytorch-adapt; needs an idle machine: [ONLY=times]
	@$(BIN)/dida benchmark $(call flag,ONLY,only)

gpu-check:  ## Test and time the CUDA path, with whatever Python has PyTorch
	@$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m dida_core.benchmark.gpu_check

test: $(READY)  ## pytest, then strict nbval on every notebook
	$(BIN)/pytest
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest --nbval --nbval-current-env notebooks \
		--numprocesses=auto --maxprocesses=4 --dist=loadfile -p tests.kernels_in_turn

slurm-check: $(READY)  ## Run the demo's jobs on a real one-node Slurm; needs root and Debian's packages
	tests/slurm/with-slurm $(BIN)/pytest tests/slurm/check_slurm.py

wheel-check: $(READY)  ## Build the wheel, and use it outside the checkout
	$(BIN)/pytest tests/check_wheel.py

lint: $(READY)  ## ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(READY)  ## Open the notebooks in JupyterLab
	$(BIN)/jupyter lab notebooks/00_start_here.ipynb --ServerApp.root_dir=.

notebooks: $(READY)  ## Refresh the outputs stored in the notebooks
	@$(BIN)/dida notebooks

site: $(READY)  ## Render the README, the docs and the notebooks to build/site/index.html
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[site]'
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site
	@cp build/site/README.html build/site/index.html

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

.venv-peers/.installed: pyproject.toml constraints.txt dida_core/benchmark/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -c constraints.txt --editable . -r dida_core/benchmark/peers.txt
	@touch $@
