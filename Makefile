PYTHON ?= python3
BIN := .venv/bin
PROTOS_OUT ?= .
IMAGES ?= build/images
FOREIGN ?= build/foreign
INSTALLER ?= build/installer
BENCH ?= local_speed round_time time_to_accuracy compression frontier utilisation waits coordinator_memory fleet large_model niid flower_apps

.PHONY: bench bench-quick demo test test-slow test-deploy install lint protos
.DEFAULT_GOAL := install

demo: install
	$(BIN)/coordinator demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --slow -m slow

test-deploy: .venv/.dev
	tests/deploy/build_images.sh $(IMAGES)
	tests/deploy/build_foreign.sh $(FOREIGN)
	tests/deploy/build_installer.sh $(INSTALLER)
	IMAGES=$(IMAGES) FOREIGN=$(FOREIGN) INSTALLER=$(INSTALLER) $(BIN)/pytest --numprocesses 2 --dist loadfile --deploy -m deploy

bench: .venv/.dev
	@failed=; for name in $(BENCH) plots; do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name || failed="$$failed $$name"; \
	done; [ -z "$$failed" ] || { echo "error: these benchmarks failed:$$failed" >&2; exit 1; }

bench-quick: .venv/.dev
	$(BIN)/python -m benchmarks.quick

install: .venv/.installed

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

protos: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -I . --python_out=$(PROTOS_OUT) --pyi_out=$(PROTOS_OUT) protos/v1/*.proto
	$(BIN)/python -m grpc_tools.protoc -I . --grpc_python_out=$(PROTOS_OUT) $(patsubst %,protos/v1/%.proto,device gossip release split)

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "error: this needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e .
	@touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	@touch $@
