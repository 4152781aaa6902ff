#include "worker/model/cgroup.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/unit.h"
#include "worker/model/path.h"

#define TREE "sys/fs/cgroup/"

struct file {
    const char *name, *text;
};

static void write_file(const char *root, const struct file *file)
{
    struct path path;
    struct error error;
    CHECK(!path_format(&path, &error, "%s/%s", root, file->name) &&
              !path_make_parents(&path, &error),
          "%s", error.message);
    FILE *stream = fopen(path.text, "w");
    CHECK(stream && fputs(file->text, stream) >= 0 && !fclose(stream), "%s", path.text);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

UNIT_TEST(the_tightest_limit_counts)
{
    static const struct {
        const char *name;
        struct cgroup_limits want;
        struct file files[6];
    } cases[] = {
        {"no cgroups", {INFINITY, INFINITY}, {{}}},
        {"no limits",
         {INFINITY, INFINITY},
         {{"proc/self/cgroup", "0::/\n"},
          {TREE "memory.max", "max\n"},
          {TREE "cpu.max", "max 100000\n"}}},
        {"a container",
         {4096, 1.5},
         {{"proc/self/cgroup", "0::/\n"},
          {TREE "memory.max", "4096\n"},
          {TREE "cpu.max", "150000 100000\n"}}},
        {"a parent's limit",
         {1000, 2},
         {{"proc/self/cgroup", "0::/pod/worker\n"},
          {TREE "pod/memory.max", "1000\n"},
          {TREE "pod/cpu.max", "400000 100000\n"},
          {TREE "pod/worker/memory.max", "9000\n"},
          {TREE "pod/worker/cpu.max", "100000 50000\n"}}},
        {"version 1, mounted at its own group",
         {2048, 3},
         {{"proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n0::/\n"},
          {TREE "memory/memory.limit_in_bytes", "2048\n"},
          {TREE "cpu,cpuacct/cpu.cfs_quota_us", "300000\n"},
          {TREE "cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}},
        {"version 1, no quota",
         {INFINITY, INFINITY},
         {{"proc/self/cgroup", "4:cpu:/\n"},
          {TREE "cpu/cpu.cfs_quota_us", "-1\n"},
          {TREE "cpu/cpu.cfs_period_us", "100000\n"}}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char root[] = "/tmp/warmpath-cgroup-XXXXXX";
        assert_non_null(mkdtemp(root));
        for (const struct file *file = cases[i].files; file->name; file++)
            write_file(root, file);
        struct cgroup_limits got = cgroup_read_limits(root);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        CHECK(got.memory_bytes == cases[i].want.memory_bytes && got.cores == cases[i].want.cores,
              "%s: %g bytes, %g cores", cases[i].name, got.memory_bytes, got.cores);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_limit_counts)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
