PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.runtime
DEV := .venv/.dev
STUDY := .tools/study/.ready
PYTEST = pytest -n auto --dist worksteal $(ARGS)

.PHONY: install demo test check format docs judges benchmark soak study real-model pins newest

install: $(READY)  ## Put chatmend in .venv/bin

demo: $(READY)  ## Damaged conversations, sent directly and through the proxy
	$(BIN)/chatmend demo

test: $(DEV)  ## On all cores. COVERAGE_FLOOR=95 also measures coverage, which must reach that percentage.
ifdef COVERAGE_FLOOR
	$(BIN)/coverage erase
	$(BIN)/coverage run -m $(PYTEST)
	$(BIN)/coverage combine -q
	$(BIN)/coverage report --fail-under=$(COVERAGE_FLOOR)
else
	$(BIN)/python -m $(PYTEST)
endif

check: $(DEV)  ## Lint, format and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(DEV)
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

docs: $(READY)  ## Write docs/rules.md from the rules
	$(BIN)/chatmend rules --markdown > docs/rules.md

judges: $(DEV)  ## llama-server, real templates, real agents, Valkey and deployment tools, for the end-to-end tests
	scripts/install_judges.sh

benchmark: $(DEV)  ## Needs nginx; installs LiteLLM in .tools/
	$(BIN)/python -m benchmarks.speed $(ARGS)

soak: $(DEV)
	$(BIN)/python -m benchmarks.soak $(ARGS)

study: $(STUDY)  ## A real model's calls after a repair; downloads 3.5 GB and takes about half an hour on two cores
	.tools/study/bin/python -m benchmarks.study

real-model: $(STUDY) judges  ## The same model for llama-server, which the benchmarks named real_* need
	test -f .tools/smollm2.gguf || .tools/study/bin/python -m benchmarks.study.to_gguf .tools/smollm2.gguf

pins:  ## Needs uv
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra redis \
		-o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev \
		-c requirements.txt -o requirements-dev.txt

newest: $(DEV)  ## Replace the pinned versions in .venv with the newest that pyproject.toml allows
	$(BIN)/pip install -q --upgrade --upgrade-strategy eager -e '.[dev]'

$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@

$(DEV): $(READY) requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

$(STUDY): benchmarks/study/requirements.txt
	$(PYTHON) -m venv .tools/study
	.tools/study/bin/pip install -q -r benchmarks/study/requirements.txt
	touch $@
