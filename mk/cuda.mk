# The cuda back end, built where nvcc is found unless CUDA=no, and its tests, which need a GPU.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
# The first with cudaGetDriverEntryPointByVersion().
NVCC_MIN := 12.5
# nvcc refuses a GCC newer than it knows, as CUDA 13.0 does GCC 16, so it gets the distribution's.
NVCC_CCBIN ?= $(or $(wildcard /usr/bin/g++),g++)

ifeq ($(CUDA),no)
CUDA_LEFT_OUT := CUDA=no
else ifeq ($(NVCC),)
CUDA_LEFT_OUT := nvcc was not found
else
NVCC_VERSION := $(shell $(NVCC) --version | sed -n 's/.*release \([0-9.]*\).*/\1/p')
ifneq ($(shell printf '%s\n' $(NVCC_MIN) '$(NVCC_VERSION)' | sort -V | head -1),$(NVCC_MIN))
CUDA_LEFT_OUT := it needs nvcc $(NVCC_MIN) or later, and $(NVCC) is $(or $(NVCC_VERSION),unknown)
endif
endif

# These make no CUDA call, so they are built and tested everywhere.
CUDA_FREE_SOURCES := $(addprefix worker/cuda/,attention/cohorts.c attention/plan.c batch.c budget.c check.c)
CUDA_HOST_SOURCES := $(filter-out $(CUDA_FREE_SOURCES),$(call find,worker/cuda,*.c))
CUDA_BENCH_SOURCES := $(call find,bench/kernels,*.c)
GPU_PROBES := $(addprefix tests/worker/cuda/,attention/kernels_probe kernels_probe gpu_probe)
$(OUT)/lib/worker.a: $(call objects,$(CUDA_FREE_SOURCES))

# Rewritten when the back end comes or goes, so that the code that asks for it is rebuilt.
CUDA_CHOICE := $(OUT)/cuda.choice
ifneq ($(file < $(CUDA_CHOICE)),[$(CUDA_LEFT_OUT)])
$(shell mkdir -p $(OUT) && echo '[$(CUDA_LEFT_OUT)]' > $(CUDA_CHOICE))
endif
$(call objects,$(shell grep -rl --include="*.c" WARMPATH_CUDA bench worker)): $(CUDA_CHOICE)

ifdef CUDA_LEFT_OUT

UNBUILT_SOURCES += $(CUDA_HOST_SOURCES) $(CUDA_BENCH_SOURCES) $(GPU_PROBES:%=%.c)
.PHONY: cuda-left-out
all: cuda-left-out
cuda-left-out:
	@echo "  Left out the cuda back end: $(CUDA_LEFT_OUT). The worker runs on the CPU."

else

CUDA_ROOT := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
CUDA_LIBRARIES := $(firstword $(wildcard $(CUDA_ROOT)/lib64) $(CUDA_ROOT)/lib)
INCLUDES += -DWARMPATH_CUDA -idirafter $(CUDA_ROOT)/include
# The static runtime opens the driver itself, and we open cuBLASLt: a program needs neither to start.
LIBS += -L$(CUDA_LIBRARIES) -Wl,-rpath,$(CUDA_LIBRARIES) -lcudart_static -ldl -lrt

# Every variant shares these. sm_86 and sm_89 run sm_80's code; later cards compile the PTX.
CUDA_OBJECTS := $(patsubst %.cu,build/cuda/%.o,$(call find,worker/cuda,*.cu))
CUDA_TARGETS := -gencode=arch=compute_80,code=sm_80 '-gencode=arch=compute_90,code=[sm_90,compute_90]'
build/cuda/worker/cuda/attention/hopper.o: CUDA_TARGETS := -gencode=arch=compute_90a,code=sm_90a
$(OUT)/lib/worker.a: $(call objects,$(CUDA_HOST_SOURCES)) $(CUDA_OBJECTS)
$(OUT)/lib/bench.a: $(call objects,$(CUDA_BENCH_SOURCES))

build/cuda/%.o: %.cu
	@echo "  nvcc  $<"
	@mkdir -p $(@D)
	@$(NVCC) -ccbin $(NVCC_CCBIN) -std=c++20 -O3 -I. $(CUDA_TARGETS) -Werror=all-warnings \
		-Xcompiler=-fPIC,-Wall,-Wextra,-Werror -MMD -MP -c -o $@ $<

-include $(CUDA_OBJECTS:.o=.d)

endif

.PHONY: test-gpu gpu-programs gpu-bundle
ifdef BUNDLE
test-gpu:
	@scripts/test-gpu --bundle '$(BUNDLE)'
else
test-gpu: gpu-programs
	@$(MAKE) $(VENV)/installed
	@scripts/test-gpu --python $(VENV)/bin/python
endif

gpu-programs:
	$(if $(CUDA_LEFT_OUT),$(error The GPU tests need the cuda back end: $(CUDA_LEFT_OUT)))
	@$(MAKE) test-packages
	@$(MAKE) test-programs

# For a GPU host that can neither build nor install: `make test-gpu BUNDLE=build/gpu-bundle` there.
gpu-bundle: gpu-programs
	@scripts/gpu-bundle build/gpu-bundle '$(GPU_PYTHON)' \
		$(patsubst build/%,%,$(PROGRAMS) $(filter build/tests/worker/%,$(PROBES)))
