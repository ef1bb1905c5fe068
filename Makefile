PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

PEERS ?= .venv-bench
BENCH := LD_LIBRARY_PATH=$(abspath $(PEERS))/ffmpeg/lib:$$LD_LIBRARY_PATH $(PEERS)/bin/python -m
ARGS := --docs $(if $(MEDIA),--media "$(MEDIA)")

.PHONY: demo test bench bench-memory stress

demo: $(VENV)/.ready
	$(BIN)/python -m tools.demo

test: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

# Beside the peers, into docs/performance.md. MEDIA=folder runs them on your own files.
bench: $(PEERS)/.ready
	for name in speed loaders cold length packing; do $(BENCH) benchmarks.$$name $(ARGS) || exit; done

# Into docs/memory.md and docs/scale.md.
bench-memory: $(VENV)/.ready
	$(BIN)/python benchmarks/ddp.py --docs
	$(BIN)/python benchmarks/memory.py $(ARGS)
	$(BIN)/python -m benchmarks.shards --docs

# Kills, damaged packs and mutated inputs, into docs/reliability.md.
stress: $(VENV)/.ready
	$(BIN)/python -m tools.stress --docs

$(PEERS)/.ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) tools/setup_env.py $(PEERS) --peers
	touch $@

$(VENV)/.ready: pyproject.toml tools/setup_env.py
	$(PYTHON) tools/setup_env.py $(VENV)
	touch $@
