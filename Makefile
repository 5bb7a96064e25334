PYTHON ?= python3
VENV ?= .venv
BENCHMARK_FOLDER ?= build/benchmarks
BIN = $(VENV)/bin
MODEL = res/models/llama_decode
LLM = build/llm
TOKENIZER = HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT ?= Why is the sky blue?
export PROMPT

.PHONY: demo llm test lint check-install benchmarks

demo: $(VENV)/.installed
	mkdir -p build
	$(BIN)/circle-dump $(MODEL).circle --summary
	$(BIN)/circle2circle --fuse-rope --verify $(MODEL).circle build/fused.circle
	$(BIN)/circle-run build/fused.circle --expect $(MODEL).npz

# Downloads SmolLM2-135M-Instruct and PyTorch. Later runs only generate.
llm: $(LLM)/package/metadata/MANIFEST | $(VENV)/.installed-examples
	$(BIN)/circle-generate $(LLM)/package --runtime onert --tokenizer $(TOKENIZER) --chat --prompt "$$PROMPT"

$(LLM)/decode.circle: examples/export_smollm2.py examples/questions.txt | $(VENV)/.installed-examples
	$(BIN)/python examples/export_smollm2.py $(LLM)

$(LLM)/merged.circle: $(LLM)/decode.circle
	$(BIN)/circle-merge prefill=$(LLM)/prefill.circle decode=$< -o $@

$(LLM)/float.circle: $(LLM)/merged.circle
	$(BIN)/circle2circle -O1 --target onert $< $@

$(LLM)/smollm2.circle: $(LLM)/float.circle
	$(BIN)/circle-quantize $< $@ --weights int4 --calibration $(LLM)/calibration.txt --tokenizer $(TOKENIZER)

$(LLM)/package/metadata/MANIFEST: $(LLM)/smollm2.circle
	$(BIN)/circle-pack $< -o $(LLM)/package

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto

# Needs flatc.
lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python schema/generate.py --check

check-install:
	PYTHON=$(PYTHON) bash .ci/check-install

# An ordinary install, since an editable one starts slower than what users have.
benchmarks:
	$(PYTHON) -m venv $(BENCHMARK_FOLDER)/venv
	$(BENCHMARK_FOLDER)/venv/bin/pip install --quiet '.[benchmarks]'
	$(BENCHMARK_FOLDER)/venv/bin/python benchmarks/run.py $(BENCHMARK_FOLDER)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
