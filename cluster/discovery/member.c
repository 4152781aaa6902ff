#include "cluster/discovery/member.h"

#include <stdlib.h>
#include <xxhash.h>

void member_identify(struct member *member, struct str pod_uid)
{
    struct str name = pod_uid.len ? pod_uid : str_from(member->address);
    member->identity = XXH3_64bits_withSeed(name.data, name.len, member->port);
}

static int compare(const void *left, const void *right, void *preferred)
{
    const struct member *a = left, *b = right;
    if (a->identity != b->identity)
        return a->identity < b->identity ? -1 : 1;
    if (member_family(a) != member_family(b))
        return member_family(a) == *(enum ip_family *)preferred ? -1 : 1;
    return strcmp(a->address, b->address);
}

void members_settle(struct buf *members, enum ip_family preferred)
{
    struct member *all = members_of(members);
    size_t count = members_count(members), kept = 0;
    if (count)
        qsort_r(all, count, sizeof *all, compare, &preferred);
    for (size_t first = 0, end; first < count; first = end) {
        enum member_state state = MEMBER_UNREADY;
        for (end = first; end < count && all[end].identity == all[first].identity; end++)
            state = MAX(state, all[end].state);
        for (size_t i = first; i < end && state != MEMBER_TERMINATING; i++) {
            all[kept] = all[i];
            all[kept++].state = state;
        }
    }
    members->len = kept * sizeof *all;
}
