# The director, built where DPDK is found, and its tests, which need network namespaces.

# Only these see DPDK's headers. The rest of router/director/ is built and tested everywhere.
DPDK_SOURCES := $(call find,router/director/dpdk bench/director,*.c)
