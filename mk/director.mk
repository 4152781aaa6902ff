# The director, built where DPDK is found, and its tests, which need network namespaces.

# Only these see DPDK's headers. The rest of router/director/ is built and tested everywhere.
DPDK_SOURCES := $(call find,router/director/dpdk,*.c)

ifeq ($(shell pkg-config --exists libdpdk 2>/dev/null && echo yes),yes)

DPDK_FLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libdpdk))
DPDK_LIBS := $(shell pkg-config --libs libdpdk)
$(call objects,$(DPDK_SOURCES)) $(DPDK_SOURCES:%=%.tidy): private INCLUDES += $(DPDK_FLAGS)

PROGRAMS += $(OUT)/warmpath-director
all: $(OUT)/warmpath-director
$(OUT)/warmpath-director: $(call objects,$(DPDK_SOURCES)) $(USES_router)
	@echo "  link  $@"
	@$(LINK) $(DPDK_LIBS)

else

UNBUILT_SOURCES += $(DPDK_SOURCES)
.PHONY: director-left-out
all: director-left-out
director-left-out:
	@echo "  Left out warmpath-director: DPDK was not found (libdpdk-dev). Nothing else needs it."

endif

$(OUT)/director-load: $(call objects,$(wildcard bench/director/*.c) bench/quantile.c) $(USES_router)
	@$(LINK)

.PHONY: director-packages test-director bench-director
director-packages: test-packages
	@scripts/install-packages director
lint: director-packages

# Each build is a second make, so that it finds the libraries that were just installed.
test-director: director-packages
	@$(MAKE) $(VENV)/installed build/warmpath-router build/warmpath-worker
	@$(MAKE) VARIANT=asan build/asan/warmpath-director
	unshare --map-root-user --net $(VENV)/bin/pytest -q -o python_files='check_*.py' tests/director

bench-director: director-packages
	@$(MAKE) build/warmpath-director build/director-load
	@unshare --map-root-user --net python3 -m bench.director.compare $(BENCH_FLAGS)
