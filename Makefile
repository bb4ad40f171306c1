# Needs only Python 3.11+ and make. Each target builds the virtual environment it uses.
PYTHON ?= python3
# The tests mostly wait for other processes, so more jobs than cores is faster.
JOBS ?= 4

.PHONY: demo test test-fast lint docs simulate chaos fuzz bench

demo: .venv-demo/.installed
	.venv-demo/bin/skipper demo

test: .venv/.installed
	.venv/bin/pytest -n $(JOBS) -ra $(ARGS)

# What needs no server, worker or browser, with no slow test and at most three cases of any other.
test-fast: .venv/.installed
	.venv/bin/pytest -n auto -q -m "not (server or slow or extra_case)" $(ARGS)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Any warning, such as a broken link, fails it. Open site/docs/index.html.
docs: .venv/.installed
	.venv/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site

simulate: .venv/.installed
	.venv/bin/python -m tests.simulation $(ARGS)

chaos: .venv/.installed
	.venv/bin/python -m tests.chaos $(ARGS)

# Where atheris has no wheel, as on Arm, building it takes clang with libFuzzer.
fuzz: .venv/.installed
	.venv/bin/pip install --quiet --disable-pip-version-check -e '.[fuzz]'
	.venv/bin/python -m tests.fuzz $(ARGS)

# Needs postgresql, redis-server and mariadb-server.
bench: .venv/.installed
	.venv/bin/pip install --quiet --disable-pip-version-check -e '.[bench]'
	.venv/bin/python -m benchmarks $(ARGS)

# No extras, as a user would have it. Editable, so that the demo never runs stale code.
.venv-demo/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@
