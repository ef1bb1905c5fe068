PYTHON ?= python3
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
VENV ?= .venv
BIN := $(VENV)/bin

PEERS ?= .venv-bench
# torchcodec needs an FFmpeg, and the wheel of video_reader-rs does not find the libraries that it brings.
PEER_LIBRARIES = $(abspath $(PEERS)/ffmpeg/lib):$(abspath $(wildcard $(PEERS)/lib/*/site-packages/video_reader_rs.libs))
BENCH = LD_LIBRARY_PATH=$(PEER_LIBRARIES):$$LD_LIBRARY_PATH $(PEERS)/bin/python -m
ARGS := --docs $(if $(MEDIA),--media "$(MEDIA)")

CORE := lmdbvid/media/core/_core.abi3.so

.PHONY: demo test bench bench-memory stress
.NOTPARALLEL:  # a target's environment has to be ready before it builds the core

demo: $(VENV)/.ready $(CORE)
	$(BIN)/python -m tools.demo

test: $(VENV)/.ready $(CORE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

# Beside the peers, into docs/performance.md. MEDIA=folder runs them on your own files.
bench: BIN := $(PEERS)/bin
bench: $(PEERS)/.ready $(CORE) .minio
	for name in speed loaders cold length colors packing importing remote; do $(BENCH) benchmarks.$$name $(ARGS) || exit; done

# Into docs/memory.md and docs/performance.md.
bench-memory: $(VENV)/.ready $(CORE)
	$(BIN)/python benchmarks/ddp.py --docs
	$(BIN)/python benchmarks/memory.py $(ARGS)
	$(BIN)/python -m benchmarks.shards --docs
	$(BIN)/python -m benchmarks.curate --docs
	$(BIN)/python -m benchmarks.viewing --docs
	$(BIN)/python -m benchmarks.growth --docs

# Kills, damaged packs and mutated inputs, into docs/reliability.md.
stress: $(VENV)/.ready $(CORE)
	$(BIN)/python -m tools.stress --docs

# Both environments import the checkout, so they share one core. If it does not compile, the old one is gone.
$(CORE): setup.py $(wildcard lmdbvid/media/core/*.[ch])
	rm -f $@
	$(BIN)/python setup.py --quiet build_ext --inplace

# The S3 server for tests/remote. Without it, or a `minio` on the PATH, the tests that need one are skipped.
.minio:
	$(if $(CONDA),,$(error MinIO comes from conda-forge: install micromamba, mamba or conda))
	$(CONDA) create -qy -p $(abspath $@) --override-channels -c conda-forge minio-server || { rm -rf $@; exit 1; }

# The same for Azure.
.azurite:
	npm install --silent --no-audit --no-fund --prefix $@ azurite@3.35.0 || { rm -rf $@; exit 1; }

$(PEERS)/.ready: pyproject.toml tools/setup_env.py benchmarks/requirements.txt
	$(PYTHON) tools/setup_env.py $(PEERS) --peers
	touch $@

$(VENV)/.ready: pyproject.toml tools/setup_env.py
	$(PYTHON) tools/setup_env.py $(VENV)
	touch $@
