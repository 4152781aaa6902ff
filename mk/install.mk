# make install, make deb and make images. Each takes the programs that `make` builds.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*define WARMPATH_VERSION "\(.*\)"/\1/p' common/base.h)

.PHONY: install deb images test-install
install: all
	@packaging/install '$(DESTDIR)$(PREFIX)' $(PROGRAMS)
	@echo "  Installed $(notdir $(PROGRAMS)) and their man pages under $(DESTDIR)$(PREFIX)"

# The director has a package and an image of its own, so that nothing else needs DPDK.
DIRECTOR := $(filter %-director,$(PROGRAMS))
deb_file = $(OUT)/$(1)_$(VERSION)_$(shell dpkg --print-architecture 2>/dev/null).deb
MAIN_DEB := $(call deb_file,warmpath)
DIRECTOR_DEB := $(if $(DIRECTOR),$(call deb_file,warmpath-director))
DEB_TOOLS := packaging/build-deb packaging/install packaging/man-page.awk

deb: $(MAIN_DEB) $(DIRECTOR_DEB)

$(MAIN_DEB): $(filter-out $(DIRECTOR),$(PROGRAMS)) $(DEB_TOOLS)
	@MORE_DEPENDS=ca-certificates packaging/build-deb $@ \
		'cache-aware router and worker for LLM inference' $(filter $(PROGRAMS),$^)

# DPDK opens its drivers at run time, where dpkg-shlibdeps cannot see them.
$(DIRECTOR_DEB): $(DIRECTOR) $(DEB_TOOLS)
	@MORE_DEPENDS=dpdk packaging/build-deb $@ 'one address for Warmpath routers, on DPDK' $<

BASE ?= debian:12-slim
REPOSITORY ?= localhost/warmpath
TAG ?= $(VERSION)
BUILD_IMAGE ?= buildah bud --layers
CUBLAS := $(if $(CUDA_LEFT_OUT),,$(CUDA_LIBRARIES)/libcublasLt.so.$(firstword $(subst ., ,$(NVCC_VERSION))))

# Takes a Containerfile's name, the end of the image's name, and the files that it is made from.
define build_image
	@rm -rf $(OUT)/image && mkdir -p $(OUT)/image && cp -L $(3) $(OUT)/image
	$(BUILD_IMAGE) --build-arg 'BASE=$(BASE)' -f packaging/Containerfile.$(1) -t '$(REPOSITORY)$(2):$(TAG)' $(OUT)/image
	@rm -rf $(OUT)/image
endef

images: deb
	@$(if $(filter buildah,$(BUILD_IMAGE)),scripts/install-packages images)
	$(call build_image,router,,$(MAIN_DEB))
	$(call build_image,worker,-worker,$(MAIN_DEB) $(CUBLAS))
	$(if $(DIRECTOR),$(call build_image,director,-director,$(DIRECTOR_DEB)))
	@$(if $(CUDA_LEFT_OUT),echo "  The worker's image runs only on CPUs: $(CUDA_LEFT_OUT).")

test-install: $(VENV)/installed
	@scripts/install-packages images bootstrap
	$(VENV)/bin/pytest -q tests/packaging/installed.py
