#include "worker/model/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/model/path.h"
#include "worker/model/safetensors.h"

enum { SHARDS_MAX = 1024 };

struct checkpoint {
    struct tensor_list tensors; /* sorted by name */
    struct str files[SHARDS_MAX];
    size_t file_count;

    const char *folder; /* these two only while opening */
    struct jreader *reader;
};

static int map_file(const char *path, struct str *file, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, "cannot open %s: %s", path, strerror(errno));
    struct stat status;
    void *data = MAP_FAILED;
    if (fstat(fd, &status) == 0)
        data =
            status.st_size ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : nullptr;
    int result = 0;
    if (data == MAP_FAILED)
        result = error_set(error, "cannot map %s: %s", path, strerror(errno));
    else
        *file = (struct str){data, status.st_size};
    close(fd);
    return result;
}

static int add_file(void *context, const char *name, struct error *error)
{
    struct checkpoint *checkpoint = context;
    struct str *file = &checkpoint->files[checkpoint->file_count];
    struct path path;
    if (path_format(&path, error, "%s/%s", checkpoint->folder, name) ||
        map_file(path.text, file, error))
        return -1;
    checkpoint->file_count++;
    if (safetensors_read(&checkpoint->tensors, checkpoint->reader, *file, error))
        return error_wrap(error, "%s", name);
    return 0;
}

static int list_shards(const struct jvalue *index, struct str *shards, size_t *count,
                       struct error *error)
{
    JVALUE_EACH (entry, jvalue_get(index, "weight_map")) {
        struct str name = jvalue_text(entry);
        size_t known = 0;
        while (known < *count && !str_equal(shards[known], name))
            known++;
        if (known < *count)
            continue;
        if (!path_is_plain_name(name))
            return error_set(error, "'%.*s' is not a plain file name", STR_FMT(name));
        if (*count == SHARDS_MAX)
            return error_set(error, "more than %d shards", SHARDS_MAX);
        shards[(*count)++] = name;
    }
    return *count ? 0 : error_set(error, "weight_map is missing or empty");
}

int checkpoint_each_shard(const char *folder,
                          int (*visit)(void *context, const char *file, struct error *error),
                          void *context, struct error *error)
{
    struct path path;
    if (path_format(&path, error, "%s/" CHECKPOINT_INDEX, folder))
        return -1;
    struct jreader *reader = jreader_new();
    if (!reader)
        return error_set(error, "out of memory");

    struct str shards[SHARDS_MAX];
    size_t count = 0;
    const struct jvalue *index = jreader_load(reader, path.text, error);
    int result = index ? 0 : -1;
    if (index && list_shards(index, shards, &count, error))
        result = error_wrap(error, CHECKPOINT_INDEX);
    for (size_t i = 0; i < count && !result; i++) {
        result = path_format(&path, error, "%.*s", STR_FMT(shards[i]));
        if (!result)
            result = visit(context, path.text, error);
    }
    jreader_free(reader);
    return result;
}

static int add_files(struct checkpoint *checkpoint, const char *folder, struct error *error)
{
    struct path single, index;
    if (path_format(&single, error, "%s/" CHECKPOINT_FILE, folder) ||
        path_format(&index, error, "%s/" CHECKPOINT_INDEX, folder))
        return -1;
    if (path_exists(&single))
        return add_file(checkpoint, CHECKPOINT_FILE, error);
    if (path_exists(&index))
        return checkpoint_each_shard(folder, add_file, checkpoint, error);
    return error_set(error,
                     "%s has neither " CHECKPOINT_FILE " nor " CHECKPOINT_INDEX
                     "; other weight formats are not supported",
                     folder);
}

static int compare_names(const void *left, const void *right)
{
    const struct named_tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static int sort_names(struct tensor_list *list, struct error *error)
{
    if (!list->count)
        return error_set(error, "the safetensors hold no tensors");
    qsort(list->items, list->count, sizeof *list->items, compare_names);
    for (size_t i = 1; i < list->count; i++)
        if (!compare_names(&list->items[i - 1], &list->items[i]))
            return error_set(error, "tensor %s is stored twice", list->items[i].name);
    return 0;
}

struct checkpoint *checkpoint_open(const char *folder, struct error *error)
{
    struct checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    struct jreader *reader = jreader_new();
    bool failed = true;
    if (checkpoint && reader) {
        checkpoint->folder = folder;
        checkpoint->reader = reader;
        failed = add_files(checkpoint, folder, error) || sort_names(&checkpoint->tensors, error);
    } else {
        error_set(error, "out of memory");
    }
    jreader_free(reader);
    if (!failed)
        return checkpoint;
    checkpoint_free(checkpoint);
    return nullptr;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (checkpoint->files[i].len)
            munmap((void *)checkpoint->files[i].data, checkpoint->files[i].len);
    tensor_list_free(&checkpoint->tensors);
    free(checkpoint);
}

void checkpoint_preload(const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->file_count; i++)
        madvise((void *)checkpoint->files[i].data, checkpoint->files[i].len, MADV_POPULATE_READ);
}

const struct tensor *checkpoint_take(struct checkpoint *checkpoint, const char *name)
{
    struct named_tensor wanted = {.name = (char *)name};
    struct named_tensor *found = bsearch(&wanted, checkpoint->tensors.items,
                                         checkpoint->tensors.count, sizeof wanted, compare_names);
    if (!found)
        return nullptr;
    found->taken = true;
    return &found->tensor;
}

const char *checkpoint_leftover(const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->tensors.count; i++)
        if (!checkpoint->tensors.items[i].taken)
            return checkpoint->tensors.items[i].name;
    return nullptr;
}
