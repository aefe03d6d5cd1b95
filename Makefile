# Every target sets up what it needs in .venv, Python included. PYTHON= names an interpreter.
BIN = .venv/bin
DIST = dist
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt -e

.PHONY: install demo docs test lint wheel always
install: .venv/.run

demo: .venv/.run
	$(BIN)/mobstream demo --exit

docs: .venv/.run
	$(BIN)/python -m tools.reference

test: .venv/.test
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# All that another machine needs to install from.
wheel: .venv/pyvenv.cfg
	rm -f "$(DIST)"/mobstream-*.whl
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$(DIST)" .
	cp deploy/install.sh constraints.txt "$(DIST)"

# The script leaves a working environment untouched, so nothing is then installed again.
.venv/pyvenv.cfg: always
	@PYTHON="$(PYTHON)" sh deploy/install.sh --empty .venv

.venv/.run: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) .
	@touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) '.[$*]'
	@touch $@ .venv/.run
