PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
CUDA := .venv-cuda

.PHONY: run test check format cuda check-cuda installer installer-cuda prove-installer clean python

run: $(INSTALLED)
	$(BIN)/dunnock $(ARGS)

test: $(INSTALLED)
	@QT_QPA_PLATFORM=offscreen $(BIN)/python -c \
		'from app.cli.qt_libraries import exit_unless_ready; exit_unless_ready()'
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile $(ARGS)

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

cuda: $(CUDA)/installed
	@echo "To run Dunnock on CUDA: $(CUDA)/bin/dunnock"

# The tests skip a provider that is not there, so a model is first opened on it.
check-cuda: $(CUDA)/installed
	$(CUDA)/bin/python -m tests.support.require_cuda
	$(CUDA)/bin/pytest tests/engine/runtime/test_providers.py -k cuda $(ARGS)

installer: | python
	$(PYTHON) packaging/installer.py

installer-cuda: | python
	$(PYTHON) packaging/installer.py --cuda

prove-installer: installer
	$(PYTHON) packaging/proof/prove.py $(ARGS)

clean:
	rm -rf .venv $(CUDA) build dist

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[dev]'
	@touch $@

$(CUDA)/installed: pyproject.toml | python
	$(PYTHON) packaging/environment.py $(CUDA)
	@touch $@

$(BIN)/pip: | python
	$(PYTHON) -m venv .venv

python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Dunnock needs Python 3.11 or newer. Name one, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
		exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
		echo "Python's venv module is missing. Install it with: sudo apt-get install -y $$($(PYTHON) -c \
			'import sys; print("python%d.%d-venv" % sys.version_info[:2])')" >&2; \
		exit 1; }
