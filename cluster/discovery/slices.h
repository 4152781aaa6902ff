/* A Kubernetes Service's pods, kept from the API server's lists and watches of its EndpointSlices.
 *
 *   begin_list -> read_page ... -> begin_watch -> read_watch ...
 *        ^                              ^              |
 *        |                              +--- it ends --+
 *        +------ anything fails, the version expires, or it is time to resync
 *
 * No I/O. A list takes effect with its last page, and input that fails changes no pod. */
#pragma once

#include "cluster/discovery/member.h"
#include "common/jread.h"

enum {
    SLICES_MAX = 4096,
    SLICES_ADDRESSES_MAX = 32 * 1024,
    SLICES_PAGES_MAX = 1024,
    SLICES_EVENT_BYTES_MAX = 8 * 1024 * 1024,
    KUBE_NAME_BYTES = 64,
};

struct service_name {
    char namespace[KUBE_NAME_BYTES], name[KUBE_NAME_BYTES];
    char port[KUBE_NAME_BYTES]; /* a name, a number or empty */
};

/* Reads NAMESPACE/NAME[:PORT]. */
int service_name_parse(struct service_name *service, const char *text, struct error *error);

struct slice_set {
    struct buf slices;
    size_t addresses;
};

/* Zero it and set `service`. */
struct slices {
    struct service_name service;
    bool has_changed; /* set when `current` does; the caller clears it */

    struct slice_set current, listed;
    size_t pages;
    struct buf version, next_page; /* the server's tokens */
    struct buf event;              /* the start of a line of the watch */
};

enum slices_result {
    SLICES_OK,
    SLICES_MORE,    /* the list has another page */
    SLICES_EXPIRED, /* the server's history no longer reaches our version */
    SLICES_FAILED,  /* with `error` set */
};

void slices_begin_list(struct slices *slices);
/* Appends the request target of the list's next page. */
void slices_put_list_target(const struct slices *slices, struct buf *target);
enum slices_result slices_read_page(struct slices *slices, struct jreader *reader,
                                    const struct buf *page, struct error *error);

/* Appends the request target of a watch from the last version seen. */
void slices_begin_watch(struct slices *slices, int64_t timeout_us, struct buf *target);
/* Takes the watch's body in pieces of any size. */
enum slices_result slices_read_watch(struct slices *slices, struct jreader *reader, struct str data,
                                     struct error *error);

/* What a reply whose status is not 200 means: SLICES_EXPIRED or SLICES_FAILED. */
enum slices_result slices_read_refusal(const struct slices *slices, struct jreader *reader,
                                       int status, const struct buf *body, struct error *error);

/* Appends every address. `advice` gets what looks wrong with the Service, or is emptied. */
void slices_put_members(const struct slices *slices, struct buf *members, struct error *advice);

void slices_free(struct slices *slices);
