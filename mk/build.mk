# Compiling and linking. VARIANT picks the instrumentation, and each has its own folder.

VARIANT ?= release
OUT := $(if $(filter release,$(VARIANT)),build,build/$(VARIANT))
GENERATED := build/generated

CFLAGS ?= -O2 -g
CHECKED := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
FLAGS_release := -D_FORTIFY_SOURCE=2 -fstack-protector-strong
FLAGS_asan := $(CHECKED)
FLAGS_tsan := -fsanitize=thread
FLAGS_fuzz := $(CHECKED) -fsanitize=fuzzer-no-link

GCC_MIN := 16
# libFuzzer and the linters. Older ones do not read C23.
CLANG_VERSION := 22
ifeq ($(VARIANT),fuzz)
override CC := clang-$(CLANG_VERSION)
override CXX := clang++-$(CLANG_VERSION)
else
# Naming one member of a union must zero the rest, which GCC otherwise leaves as it was.
DIALECT := -fzero-init-padding-bits=unions
require_gcc = $(if $(shell [ "$$(echo __GNUC__ | $(1) -E -P -)" -ge $(GCC_MIN) ] && echo yes),,$(error \
	Warmpath needs GCC $(GCC_MIN) or later, which $(1) is not. Name one with CC= and CXX=))
# Once, and only if something is compiled: `sudo make install` may not have that GCC on its PATH.
CHECK_COMPILERS = $(eval CHECK_COMPILERS :=)$(call require_gcc,$(CC))$(call require_gcc,$(CXX))
endif

PACKAGES := libuv hiredis libxxhash libprotobuf-c simdjson jansson yaml-0.1 libcurl libpcre2-8 \
	libutf8proc openblas libcrypto libssl
package_flags = $(shell pkg-config --silence-errors $(1) $(PACKAGES))

# Debian 12 ships llhttp as sources only.
LLHTTP_SOURCES := /usr/share/llhttp
ifeq ($(shell pkg-config --exists libllhttp 2>/dev/null && echo yes),yes)
PACKAGES += libllhttp
else
LLHTTP_FLAGS := -I/usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1
LLHTTP_OBJECTS := $(addprefix $(OUT)/obj/llhttp/,api.o http.o llhttp.o)
endif

INCLUDES := -I. -isystem $(GENERATED) -D_GNU_SOURCE \
	$(patsubst -I%,-isystem %,$(call package_flags,--cflags) $(LLHTTP_FLAGS))
WARNINGS := -Wall -Wextra -Werror
COMPILE = $(CHECK_COMPILERS) $(DIALECT) $(CPPFLAGS) $(INCLUDES) $(CFLAGS) $(FLAGS_$(VARIANT)) \
	-pthread -MD -MP
LIBS := -Wl,--as-needed $(call package_flags,--libs) -lstdc++ -lm -pthread
LINK = $(CC) $(CFLAGS) $(FLAGS_$(VARIANT)) $(LDFLAGS) -o $@ $^ $(LIBS)

find = $(sort $(shell find $(1) -name '$(2)' 2>/dev/null))
objects = $(patsubst %,$(OUT)/obj/%.o,$(basename $(1)))
# A folder's library leaves out its programs' entry points, and what needs CUDA or DPDK.
NOT_IN_LIBRARIES := %/main.c worker/cuda/% bench/kernels/% router/director/dpdk/%
library = $(call objects,$(filter-out $(NOT_IN_LIBRARIES),$(call find,$(1),*.c)))

PROTOS := $(wildcard proto/*.proto)
PROTO_HEADERS := $(PROTOS:%.proto=$(GENERATED)/%.pb-c.h)
PROTO_OBJECTS := $(PROTOS:%.proto=$(OUT)/obj/generated/%.pb-c.o)

$(OUT)/lib/common.a: $(call library,common) $(call objects,common/jread.cpp)
$(OUT)/lib/proto.a: $(call library,proto) $(PROTO_OBJECTS) $(LLHTTP_OBJECTS)
$(OUT)/lib/cluster.a: $(call library,cluster)
$(OUT)/lib/router.a: $(call library,router)
$(OUT)/lib/worker.a: $(call library,worker)
$(OUT)/lib/bench.a: $(call library,bench)

# simdjson's own assertions are an eighth of a skim. The checked variants keep them.
build/obj/common/jread.o: CPPFLAGS += -DNDEBUG

# What each top folder may use, in link order.
USES_common := $(OUT)/lib/common.a
USES_proto := $(OUT)/lib/proto.a $(USES_common)
USES_cluster := $(OUT)/lib/cluster.a $(USES_proto)
USES_router := $(OUT)/lib/router.a $(USES_cluster)
USES_worker := $(OUT)/lib/worker.a $(USES_proto)
USES_bench := $(OUT)/lib/bench.a $(OUT)/lib/worker.a $(USES_router)

-include mk/cuda.mk

PROGRAMS := $(addprefix $(OUT)/,warmpath warmpath-router warmpath-worker warmpath-bench)

.PHONY: all
all: $(PROGRAMS)

$(OUT)/warmpath: $(call objects,router/cli/main.c) $(USES_router)
$(OUT)/warmpath-router: $(call objects,router/main.c) $(USES_router)
$(OUT)/warmpath-worker: $(call objects,worker/main.c) $(USES_worker)
$(OUT)/warmpath-bench: $(call objects,bench/main.c) $(USES_bench)
$(PROGRAMS):
	@echo "  link  $@"
	@$(LINK)

$(OUT)/lib/%.a:
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) qcs $@ $^

$(OUT)/obj/%.o: %.c | $(PROTO_HEADERS)
	@echo "  cc    $<"
	@mkdir -p $(@D)
	@$(CC) -std=gnu23 $(WARNINGS) $(COMPILE) -c -o $@ $<

$(OUT)/obj/%.o: %.cpp
	@echo "  c++   $<"
	@mkdir -p $(@D)
	@$(CXX) -std=gnu++23 $(WARNINGS) $(COMPILE) -c -o $@ $<

$(OUT)/obj/generated/%.o: $(GENERATED)/%.c | $(PROTO_HEADERS)
	@mkdir -p $(@D)
	@$(CC) $(WARNINGS) $(COMPILE) -c -o $@ $<

# Not our code, so not held to our warnings.
$(OUT)/obj/llhttp/%.o: $(LLHTTP_SOURCES)/%.c
	@mkdir -p $(@D)
	@$(CC) $(COMPILE) -c -o $@ $<

$(GENERATED)/%.pb-c.c $(GENERATED)/%.pb-c.h: %.proto
	@mkdir -p $(GENERATED)
	@protoc-c --c_out=$(GENERATED) $<

-include $(call find,$(OUT)/obj,*.d)
