# make test-cluster: the chart, on a real Kubernetes control plane in namespaces of its own.

KUBERNETES_TOOLS ?= build/kubernetes
IP_FAMILY ?= 4
CONDA_PACKAGES_main := kubernetes-helm=4 kubernetes-server kubernetes-client etcd
CONDA_PACKAGES_helm3 := kubernetes-helm=3

$(KUBERNETES_TOOLS)/%/bin/helm:
	@command -v micromamba >/dev/null || { \
		echo "make test-cluster installs Helm, etcd and Kubernetes from conda-forge, and needs micromamba for that."; \
		echo "Put micromamba on the PATH, as the Mamba project's documentation describes, and run it again."; exit 1; }
	micromamba create --quiet --yes --prefix '$(abspath $(KUBERNETES_TOOLS))/$*' \
		--override-channels --channel conda-forge $(CONDA_PACKAGES_$*)

# Unpacked, since installing Debian's package would start a Prometheus on the routers' admin port.
$(KUBERNETES_TOOLS)/promtool:
	@mkdir -p $(@D)
	cd $(@D) && apt-get download -qq prometheus
	dpkg-deb --fsys-tarfile $(@D)/prometheus_*.deb | tar -xO ./usr/bin/promtool > $@
	@chmod +x $@ && rm $(@D)/prometheus_*.deb

.PHONY: test-cluster
test-cluster: $(VENV)/installed $(KUBERNETES_TOOLS)/main/bin/helm $(KUBERNETES_TOOLS)/helm3/bin/helm
	@scripts/install-packages cluster director
	@$(MAKE) all $(KUBERNETES_TOOLS)/promtool
	KUBERNETES_TOOLS='$(abspath $(KUBERNETES_TOOLS))' IP_FAMILY=$(IP_FAMILY) \
		unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
		$(VENV)/bin/pytest -q tests/helm $(PYTEST_FLAGS)
