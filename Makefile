# make            build into build/
# make run        start a router and two workers (MODEL= takes a hub name or a folder)
# make test       every test that needs no GPU
# make test-director   the DPDK director, in network namespaces of its own
# make test-engines    the router in front of real llama.cpp and vLLM servers
# make bench      compare routing rules on modelled workers
# make soak       a million calls while workers, routers and Redis are killed
# make test-cluster    the Helm chart, on a real Kubernetes control plane
# make test-install    the .deb, a clone and the images, away from the checkout
# make install    programs and man pages (PREFIX=, DESTDIR=); also make deb, make images
# make lint       clang-format, clang-tidy, ruff and mypy

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct

include mk/build.mk
include mk/director.mk
include mk/test.mk
include mk/install.mk
include mk/cluster.mk
include mk/engines.mk

.PHONY: run bench clean
# The build is a second make, so that it finds the libraries that were just installed.
run:
	@scripts/install-packages build
	@$(MAKE) all
	@exec build/warmpath up --model '$(MODEL)'

bench:
	@scripts/install-packages build
	@$(MAKE) build/warmpath-bench
	@build/warmpath-bench burst

clean:
	rm -rf build
