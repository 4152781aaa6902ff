# make test-engines: the router in front of llama.cpp and vLLM as their makers release them.

ENGINES ?= build/engines
LLAMA_CPP_BUILD ?= 9222
VLLM_VERSION ?= 0.36.0

LLAMA_SERVER := $(ENGINES)/llama.cpp-$(LLAMA_CPP_BUILD)/bin/llama-server
VLLM := $(ENGINES)/vllm-$(VLLM_VERSION)/bin/vllm

$(LLAMA_SERVER):
	@command -v micromamba >/dev/null || { \
		echo "make test-engines installs llama.cpp from conda-forge, and needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix '$(abspath $(@D)/..)' \
		--override-channels --channel conda-forge 'llama.cpp=$(LLAMA_CPP_BUILD)=cpu*'

$(VLLM):
	python3 -m venv $(abspath $(@D)/..)
	$(@D)/pip install --quiet --no-compile vllm==$(VLLM_VERSION)

.PHONY: test-engines
test-engines: $(VENV)/installed $(LLAMA_SERVER) $(VLLM)
	@$(MAKE) build/warmpath build/warmpath-router
	TEST_VARIANT=release LLAMA_SERVER='$(abspath $(LLAMA_SERVER))' VLLM='$(abspath $(VLLM))' \
		$(VENV)/bin/pytest -q -s -o python_files='check_*.py' -o timeout=900 tests/engines $(PYTEST_FLAGS)
