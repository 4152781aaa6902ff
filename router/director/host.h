/* Living beside the host's own network stack, which under af_packet sees every frame that we do. */
#pragma once

#include "common/error.h"
#include "router/director/site.h"

/* Gives the VIP a MAC that the kernel takes for another host's, so that it neither resets nor
 * forwards the flows, and makes the interface take in that MAC's frames. That lasts as long as the
 * socket that is returned. Fails with -1. */
int host_share_interface(struct site *site, unsigned interface_index, struct error *error);

/* For a device whose frames the kernel does not see: fails if the director's address is the host's.
 */
int host_check_address_is_spare(const struct site *site, struct error *error);

/* Says why DPDK may have been unable to open `device`, and what to do about it. Returns -1. */
int host_explain_missing(const char *device, struct error *error);
