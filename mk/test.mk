# Tests and linters. Under tests/, which mirrors the sources:
#   NAME_test.c    a cmocka program, run under ASan and UBSan
#   NAME_threads_test.c   one that also runs under TSan
#   NAME_probe.c   a program that a pytest file drives
#   NAME_fuzz.c    a libFuzzer target, with optional seeds in the folder NAME_seeds
#   any other .c   support code for these

VENV ?= .venv
FUZZ_SECONDS ?= 3

TEST_SOURCES := $(filter-out $(UNBUILT_SOURCES),$(call find,tests,*.c))
tests_of = $(patsubst %.c,$(OUT)/%,$(filter $(1),$(TEST_SOURCES)))
UNITS := $(call tests_of,$(if $(filter tsan,$(VARIANT)),%_threads_test.c,%_test.c))
PROBES := $(call tests_of,%_probe.c)
FUZZERS := $(call tests_of,%_fuzz.c)
SUPPORT := $(filter-out %_test.c %_probe.c %_fuzz.c,$(TEST_SOURCES))
top_folder = $(firstword $(subst /, ,$(1)))
# tests/inputs has the small readers of every program.
USES_inputs := $(USES_bench)

$(FUZZERS): LDFLAGS += -fsanitize=fuzzer -fsanitize-link-c++-runtime
.SECONDEXPANSION:
$(call tests_of,%_test.c %_probe.c %_fuzz.c): $(OUT)/tests/%: $(OUT)/obj/tests/%.o \
		$(OUT)/lib/tests.a $$(USES_$$(call top_folder,$$*))
	@mkdir -p $(@D)
	@$(LINK) -lcmocka
$(OUT)/lib/tests.a: $(call objects,$(SUPPORT))

$(VENV)/installed: tests/requirements.txt | test-packages
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

.PHONY: test soak test-packages test-programs units fuzz fuzzers lint lint-c lint-python format
test: $(VENV)/installed
	@$(MAKE) test-programs
	@$(MAKE) VARIANT=asan test-programs units
	@$(MAKE) VARIANT=tsan all units
	@$(MAKE) fuzz
	$(VENV)/bin/pytest -q

soak: $(VENV)/installed
	@$(MAKE) all
	$(VENV)/bin/python -m tests.soak.soak $(SOAK_FLAGS)

test-packages:
	@scripts/install-packages build test

test-programs: all $(PROBES)

units: $(UNITS:%=%.run)
%_test.run: %_test
	@$< > $<.log 2>&1; status=$$?; cat $<.log; exit $$status

fuzz:
	@$(MAKE) VARIANT=fuzz fuzzers
fuzzers: $(FUZZERS:%=%.run)
$(OUT)/%_fuzz.run: $(OUT)/%_fuzz
	@echo "  fuzz  $*"
	@mkdir -p $<.corpus
	@$< -seed=1 -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$<. $<.corpus \
		$(wildcard $*_seeds) > $<.log 2>&1 || { tail -60 $<.log; exit 1; }

CODE_FOLDERS := bench cluster common proto router tests worker
FORMATTED := $(foreach kind,c h cpp cu cuh,$(call find,$(CODE_FOLDERS),*.$(kind)))
# Host code that includes the CUDA toolkit's headers can be checked only where they are.
TIDIED := $(filter-out $(UNBUILT_SOURCES),$(filter %.c,$(FORMATTED)))
TYPED := $(filter-out tests/%,$(call find,$(CODE_FOLDERS) scripts,*.py))

lint: $(VENV)/installed
	@$(MAKE) lint-c lint-python

lint-c: $(TIDIED:%=%.tidy)
	clang-format-$(CLANG_VERSION) --dry-run --Werror $(FORMATTED)

# The analyser does not know C23's va_start, and would take every va_list for unset.
%.c.tidy: $(PROTO_HEADERS)
	@clang-tidy-$(CLANG_VERSION) --quiet $*.c -- -std=gnu23 $(INCLUDES) \
		-D__builtin_c23_va_start=__builtin_va_start 2>/dev/null

lint-python:
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(if $(TYPED),$(VENV)/bin/mypy $(TYPED))

format: $(VENV)/installed
	clang-format-$(CLANG_VERSION) -i $(FORMATTED)
	$(VENV)/bin/ruff format .
