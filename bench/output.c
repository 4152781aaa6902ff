#include "bench/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int cannot_write(const char *path, struct error *error)
{
    return error_set(error, "cannot write %s: %s", path, strerror(errno));
}

int output_check(const char *path, struct error *error)
{
    if (!path)
        return 0;
    int created = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int file = created < 0 && errno == EEXIST ? open(path, O_WRONLY | O_CLOEXEC) : created;
    if (file < 0)
        return cannot_write(path, error);
    close(file);
    if (created >= 0)
        unlink(path);
    return 0;
}

int output_write(const char *path, struct buf *content, struct error *error)
{
    errno = ENOMEM;
    FILE *file = content->failed ? nullptr : fopen(path, "we");
    bool written = file && fwrite(content->data, 1, content->len, file) == content->len;
    int result = file && !fclose(file) && written ? 0 : cannot_write(path, error);
    buf_free(content);
    return result;
}
