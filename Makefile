PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0
DEVICE := cuda
# A machine with a GPU brings its own torch and JAX, and may have no network.
GPU_PYTHON := $(if $(filter cpu,$(DEVICE)),$(BIN)/python,$(PYTHON))

TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tracelamp-dev
LOOPBACK_ONLY := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' --

.PHONY: demo test test-slow test-firefox test-compile test-xla test-cluster test-models test-install test-docs test-sglang test-vllm test-gpu gpu-wheels lint bench docs tools other-pythons

demo: $(VENV)/.runs
	$(BIN)/tracelamp run examples/train_transformer.py

test: $(VENV)/.develops tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not (slow or firefox or compile or xla_server or cluster or model or install or docs or sglang or vllm)" $(ARGS)

test-slow: $(VENV)/.develops tools
	$(BIN)/pytest -m slow $(ARGS)

test-firefox: $(VENV)/.develops tools
	$(LOOPBACK_ONLY) $(BIN)/pytest -m firefox $(ARGS)

test-compile: $(VENV)/.develops tools
	$(BIN)/pytest --numprocesses 2 -m compile $(ARGS)

# XLA's profiler server binds every interface, so these run in a network that has loopback alone.
test-xla: $(VENV)/.develops tools $(TOOLS)/xla/ready
	$(LOOPBACK_ONLY) $(BIN)/pytest -m xla_server $(ARGS)

test-cluster: $(VENV)/.develops tools $(TOOLS)/deepspeed/ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m cluster $(ARGS)

test-models: $(VENV)/.develops $(TOOLS)/models/ready
	$(BIN)/pytest -m model $(ARGS)

test-install: $(VENV)/.develops $(TOOLS)/python3.10/ready $(TOOLS)/python3.14/ready $(TOOLS)/python3.15/ready
	$(BIN)/pytest --numprocesses 2 -m install $(ARGS)

# The manual's commands use fixed ports, and one starts XLA's server.
test-docs: $(VENV)/.develops tools
	$(LOOPBACK_ONLY) $(BIN)/pytest --numprocesses 2 -m docs $(ARGS)

# These servers too bind every interface.
test-sglang test-vllm: test-%: $(VENV)/.develops tools $(TOOLS)/models/ready $(TOOLS)/%/ready
	$(LOOPBACK_ONLY) $(BIN)/pytest -m $* $(ARGS)

test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(VENV)/.develops)
	$(GPU_PYTHON) tests/gpu/run.py --device $(DEVICE) $(ARGS)

gpu-wheels:
	$(PYTHON) scripts/gpu_wheels.py $(ARGS)

$(TOOLS)/sglang/ready $(TOOLS)/vllm/ready: $(TOOLS)/%/ready:
	bash scripts/servers/$*.sh $(@D)
	touch $@

$(TOOLS)/models/ready: | $(VENV)/.develops
	$(BIN)/python scripts/servers/models.py $(@D)
	touch $@

# Apart from the environment, where Lightning and transformers would import it.
$(TOOLS)/deepspeed/ready: | $(VENV)/.develops
	DS_ACCELERATOR=cpu $(BIN)/pip install --quiet --no-deps --no-build-isolation --target $(@D)/site-packages \
		deepspeed==0.20.3 einops hjson msgpack ninja py-cpuinfo
	touch $@

$(TOOLS)/xla/ready:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge python=3.11 'pytorch=2.9.1=cpu_generic*' pip numpy
	$(@D)/bin/pip install --quiet torch_xla==2.9.0 lightning==2.6.6
	touch $@

# The oldest Python and torch, the newest Python that has a torch, and the newest of all.
$(TOOLS)/python3.10/ready: WITH = 'pytorch=2.4.1=cpu_generic*' numpy
$(TOOLS)/python3.14/ready: WITH = 'pytorch=2.10.0=cpu_generic*' numpy
$(TOOLS)/python%/ready:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge python=$* $(WITH)
	touch $@

$(TOOLS)/eslint/ready:
	npm install --silent --ignore-scripts --prefix $(@D) eslint@9 @eslint/js@9 globals@16
	touch $@

lint: $(VENV)/.develops tools $(TOOLS)/eslint/ready
	node $(TOOLS)/eslint/node_modules/eslint/bin/eslint.js --max-warnings 0 src/tracelamp/render/assets
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.develops
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/distortion.py
	$(BIN)/python benchmarks/standby.py
	$(BIN)/python benchmarks/sampler.py
	$(BIN)/python benchmarks/advice.py
	$(BIN)/python benchmarks/whatif.py
	$(BIN)/python benchmarks/critical_path.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/xspace.py
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python benchmarks/viewing.py

docs: $(VENV)/.runs
	$(BIN)/python scripts/findings_page.py > docs/findings.md

tools: $(VENV)/.runs
	PATH="$(CURDIR)/$(BIN):$$PATH" bash scripts/install_test_tools.sh

other-pythons: $(foreach tool,xla python3.10 python3.14 python3.15,$(TOOLS)/$(tool)/ready)

# torch goes first and alone, so that no other package chooses its version.
$(VENV)/.runs: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.develops: $(VENV)/.runs
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
