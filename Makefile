PYTHON ?= python3
BIN := .venv/bin
COMMA := ,
# The demo needs extras only where it has a GPU to tune on.
DEMO_EXTRAS := $(if $(shell command -v nvidia-smi),[nvidia$(COMMA)triton])

.PHONY: demo test test-first-part test-second-part test-third-part test-packages test-stacks test-install test-beside-pytorch fuzz lint format interface lock

demo: $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock --editable '.$(DEMO_EXTRAS)'
	$(BIN)/kernelscope demo -o build/demo

# Three parts side by side, since many tests wait. Each keeps its costly fixtures to itself.
FIRST_PART := tests/isa tests/binary
SECOND_PART := tests/experiment tests/gemm tests/profile

# The tests start Python thousands of times, so the bytecode must exist even under PYTHONDONTWRITEBYTECODE.
test: lint
	$(BIN)/python -m compileall -q src
	$(MAKE) --jobs 3 --keep-going --output-sync test-first-part test-second-part test-third-part

test-first-part: .venv/installed
	$(BIN)/pytest $(FIRST_PART)

test-second-part: .venv/installed
	$(BIN)/pytest $(SECOND_PART)

test-third-part: .venv/installed
	$(BIN)/pytest $(addprefix --ignore=,$(FIRST_PART) $(SECOND_PART))

# Checks `which`, `kernels` and `asm` against every real package: 1.9 GB of downloads, 12 GB unpacked.
test-packages: .venv/installed
	KERNELSCOPE_ALL_PACKAGES=1 $(BIN)/pytest tests/binary/test_real_packages.py tests/gemm/tensile/selection

# Runs experiments on Vulkan, whisper.cpp, apptainer, docker's client and PyTorch too. See docs/experiment-runtimes.md.
test-stacks: .venv/installed
	KERNELSCOPE_ALL_STACKS=1 $(BIN)/pytest tests/experiment

# Installs with no extras, from a wheel and from the last commit, on each of PYTHONS, and tries every command.
test-install: .venv/installed
	KERNELSCOPE_PYTHONS='$(or $(PYTHONS),$(PYTHON))' $(BIN)/pytest tests/manual/installation.py

# Resolves the nvidia extra beside every PyTorch from 2.6 on, and installs with uv tool and pipx.
# Each release in PYTORCHS, by default the oldest, is also installed in full: 7 GB at a time.
test-beside-pytorch: .venv/installed
	KERNELSCOPE_PYTORCHS='$(PYTORCHS)' $(BIN)/pytest tests/manual/beside_pytorch.py

# Fuzzes each parser, or those in TARGETS, for SECONDS. Findings go to build/fuzz/TARGET/findings.
fuzz: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	PYTHONPATH=tests nice -n 19 $(BIN)/python -m fuzz --seconds $(or $(SECONDS),600) $(TARGETS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Pins new flags, functions and fields in tests/interface.txt, and writes docs/commands.md.
interface: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m support.interface

# Without cuda12: the tests compile with CUDA 13.
lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --no-annotate --no-header \
		$(addprefix --extra=,amd nvidia slurm triton) --group dev pyproject.toml --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: $(BIN)/uv pyproject.toml requirements.lock
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements.lock --editable .
	touch $@
