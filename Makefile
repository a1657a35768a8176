PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PACKAGES := cli engine export proto training

.PHONY: setup demo test lint bench bench-check accuracy stubs

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cpu,train,cluster,dev]'
	touch $@

demo: $(READY)
	$(BIN)/tailrank demo

test: $(READY)
	$(BIN)/pytest $(ARGS)

# mypy cannot follow setuptools' package-dir, so it reads the packages through a folder of links.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types/tailrank
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/types/tailrank/$$package; done
	$(BIN)/mypy -p tailrank

bench: $(READY)
	$(BIN)/python bench/speed.py $(ARGS)

bench-check: $(READY)
	$(BIN)/python bench/speed.py --check $(ARGS)

accuracy: $(READY)
	$(BIN)/python bench/accuracy.py $(ARGS)

stubs: $(READY)
	mkdir -p build/stubs
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc -Itailrank/proto=proto --python_out=build/stubs \
		--grpc_python_out=build/stubs --mypy_out=quiet:build/stubs --mypy_grpc_out=quiet:build/stubs \
		tailrank/proto/ranking.proto
	cp build/stubs/tailrank/proto/* proto/
