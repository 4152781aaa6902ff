#include "worker/model/cgroup.h"

#include <math.h>
#include <stdlib.h>

#include "common/buf.h"
#include "worker/model/path.h"

/* A file's number at `position`. NAN for "max", -1 or a missing file, and fmin() ignores NAN. */
static double read_limit(const struct path *group, const char *file, int position)
{
    struct path path;
    struct buf text = {};
    struct error ignored;
    double value = 0;
    if (!path_format(&path, &ignored, "%s/%s", group->text, file) &&
        !buf_read_file(&text, path.text, &ignored)) {
        char *next = (char *)buf_cstr(&text);
        for (int i = 0; i <= position; i++)
            value = strtod(next, &next);
    }
    buf_free(&text);
    return value >= 1 && isfinite(value) ? value : NAN;
}

static void tighten(struct cgroup_limits *limits, const struct path *group)
{
    static const char *const memory_files[] = {"memory.max", "memory.high",
                                               "memory.limit_in_bytes"};
    for (size_t i = 0; i < COUNT(memory_files); i++)
        limits->memory_bytes = fmin(limits->memory_bytes, read_limit(group, memory_files[i], 0));
    double v1_cores =
        read_limit(group, "cpu.cfs_quota_us", 0) / read_limit(group, "cpu.cfs_period_us", 0);
    double v2_cores = read_limit(group, "cpu.max", 0) / read_limit(group, "cpu.max", 1);
    limits->cores = fmin(limits->cores, fmin(v1_cores, v2_cores));
}

struct cgroup_limits cgroup_read_limits(const char *root)
{
    struct cgroup_limits limits = {INFINITY, INFINITY};
    struct path path;
    struct buf memberships = {};
    struct error ignored;
    if (!path_format(&path, &ignored, "%s/proc/self/cgroup", root))
        buf_read_file(&memberships, path.text, &ignored);

    /* Lines are ID:CONTROLLERS:GROUP. Version 1 mounts a tree for each; version 2 names none. A
     * container may see its own group as the tree's root, which the climb also reaches. */
    for (struct str lines = buf_str(&memberships); lines.len;) {
        struct str group = str_cut(&lines, '\n');
        str_cut(&group, ':');
        struct str controllers = str_cut(&group, ':');
        for (size_t len = 0; len <= group.len; len++)
            if ((len == group.len || group.data[len] == '/') &&
                !path_format(&path, &ignored, "%s/sys/fs/cgroup/%.*s%.*s", root,
                             STR_FMT(controllers), STR_FMT(((struct str){group.data, len}))))
                tighten(&limits, &path);
    }
    buf_free(&memberships);
    return limits;
}
