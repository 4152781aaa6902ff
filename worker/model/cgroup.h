/* Reads this process's cgroup limits, in version 1 or 2. (libuv 1.44 sees no CPU quota, and no
 * limit that a parent group sets, as a Kubernetes pod's or a systemd slice's.) */
#pragma once

/* The tightest on the way to the root group; INFINITY where there is none. */
struct cgroup_limits {
    double memory_bytes, cores;
};

/* `root` is the folder that holds proc/ and sys/: "" for the real ones. */
struct cgroup_limits cgroup_read_limits(const char *root);
