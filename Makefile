PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
# Named for its version, so that an environment of another Python is built again.
VENV := .venv/python-$(PYTHON_VERSION)
DECODER := tests/daemon/outputs/sparkplug
OPCUA_CLIENT := tests/daemon/outputs/opcua

.PHONY: demo test test-fast test-systemd lint tables lock dist model scorecard bench peers published

demo: .venv/demo
	@$(BIN)/python -m motord.demo

test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-fast: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

# Needs root, debootstrap and systemd-nspawn. See docs/install.md.
test-systemd: .venv/dist
	$(BIN)/python -m tools.systemd_lifecycle $(SYSTEMD_TEST_OPTIONS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

tables: .venv/dev
	$(BIN)/python -m tools.manual.schemas
	$(BIN)/python -m tools.manual.fault_tables
	$(BIN)/python -m tools.manual.modbus_tables

# Keeps the locked versions that still fit. UPGRADE=--upgrade takes the newest.
lock: .venv/dist
	$(BIN)/uv pip compile --quiet pyproject.toml $(UPGRADE) \
		--universal --python-version $(PYTHON_VERSION) --fork-strategy fewest --excludes deploy/excluded.txt \
		--generate-hashes --no-header --no-annotate --output-file deploy/requirements.lock

dist: .venv/dist
	$(BIN)/python deploy/make_archive.py $(ARCHITECTURES)

# Rebuilds the shipped CNN from the simulator.
model: .venv/dev
	$(BIN)/python -m motord_models.training.base

# Each of these rewrites its page in docs/.
scorecard: .venv/dev
	$(BIN)/python -m benchmarks.scorecard

bench: .venv/dev
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.status_page
	$(BIN)/python -m benchmarks.reports

# The open-source tools that `make bench` times beside motord, where they are installed.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet statorscope==0.3.0 mcp-server-mcsa==0.3.0 'mcp<2'

published: .venv/dev
	$(BIN)/python -m benchmarks.published

$(VENV):
	@$(PYTHON) -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")' || { \
		echo "motord needs Python $(PYTHON_VERSION), and '$(PYTHON)' is absent or another version."; \
		echo "Get it with 'uv python install $(PYTHON_VERSION)' or from python.org,"; \
		echo "or name one: make PYTHON=/path/to/python$(PYTHON_VERSION)"; exit 2; } >&2
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/demo: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable '.[demo]'
	@touch $@

.venv/dist: $(VENV)
	$(BIN)/pip install --quiet 'hatchling>=1.27' packaging 'uv>=0.14'
	@touch $@

# uv installs PyTorch several times faster than pip.
# Without npm, the tests that need the independent Sparkplug decoder or OPC UA client skip.
.venv/dev: pyproject.toml $(DECODER)/package-lock.json $(OPCUA_CLIENT)/package-lock.json .venv/dist
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	if command -v npm; then npm ci --prefix $(DECODER) --ignore-scripts --no-audit --no-fund; fi
	if command -v npm; then npm ci --prefix $(OPCUA_CLIENT) --ignore-scripts --no-audit --no-fund; fi
	@touch $@
