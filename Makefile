# Each target does its own set-up. A new machine needs only Python, make and a C toolchain.
export UV := $(or $(shell uv --version >/dev/null 2>&1 && command -v uv),.tools/bin/uv)
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test quick lint bench

demo: .venv/.plain ## Fit the hospitals example
	$(BIN)/hdsl run specs/hospitals.hm

test: lint ## Everything, on every engine
	$(BIN)/hdsl install stan
	$(BIN)/pytest -n auto --dist worksteal

quick: lint ## Without the other engines and the slow tests
	$(BIN)/pytest -n auto --dist worksteal -m "not engines"

lint: .venv/.full
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy hdsl backends
	$(BIN)/lint-imports --no-logo

bench: .venv/.full ## hdsl beside hand-written programs
	$(BIN)/hdsl install stan
	$(BIN)/python tests/benchmarks/startup.py
	$(BIN)/python tests/benchmarks/race.py
	$(BIN)/python tests/benchmarks/hard.py

# pip installs uv in a folder of its own, since a system Python may have no venv module and take no packages.
.tools/bin/uv:
	cd / && python3 -m pip install --quiet --target "$(CURDIR)/.tools" uv

$(BIN)/python: | $(filter .tools/%,$(UV))
	$(UV) venv --quiet --python $(file < .python-version) .venv

.venv/.plain: pyproject.toml | $(BIN)/python $(filter .tools/%,$(UV))
	$(UV) pip install --quiet --compile-bytecode --python .venv -e .
	$(BIN)/python -m compileall -q hdsl backends
	touch $@

.venv/.full: pyproject.toml | $(BIN)/python $(filter .tools/%,$(UV))
	$(UV) pip install --quiet --compile-bytecode --python .venv -e ".[all]" --group dev
	$(BIN)/python -m compileall -q hdsl backends
	touch $@ .venv/.plain
