#include "worker/model/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

enum { HEADER_BYTES_MAX = 100 * 1000 * 1000, EXTENT_MAX = 1 << 30 };

static int read_dtype(const struct jvalue *value, enum dtype *dtype, struct error *error)
{
    static const char *const names[] = {
        [DTYPE_BF16] = "BF16", [DTYPE_F16] = "F16", [DTYPE_F32] = "F32"};
    for (size_t i = 0; i < COUNT(names); i++) {
        if (str_is(jvalue_text(value), names[i])) {
            *dtype = (enum dtype)i;
            return 0;
        }
    }
    return error_set(error, "dtype '%.*s' is not supported; BF16, F16 and F32 are",
                     STR_FMT(jvalue_text(value)));
}

/* Fills the end of `pair` from a list of `count_min` to 2 whole numbers. */
static bool read_pair(const struct jvalue *list, size_t count_min, int64_t pair[2])
{
    if (!jvalue_is(list, JVALUE_ARRAY) || list->count < count_min || list->count > 2)
        return false;
    int64_t *next = pair + 2 - list->count;
    JVALUE_EACH (number, list)
        if (!jvalue_int(number, next++))
            return false;
    return true;
}

static int read_tensor(struct tensor *tensor, const struct jvalue *entry, struct str data,
                       struct error *error)
{
    int64_t shape[2] = {1, 1}, offsets[2] = {0, 0};
    if (read_dtype(jvalue_get(entry, "dtype"), &tensor->dtype, error))
        return -1;
    if (!read_pair(jvalue_get(entry, "shape"), 1, shape) || MIN(shape[0], shape[1]) < 1 ||
        MAX(shape[0], shape[1]) > EXTENT_MAX)
        return error_set(error, "its shape is not that of a vector or a matrix");
    tensor->rows = (uint32_t)shape[0];
    tensor->columns = (uint32_t)shape[1];

    if (!read_pair(jvalue_get(entry, "data_offsets"), 2, offsets) || offsets[0] < 0 ||
        offsets[1] < offsets[0] || (uint64_t)(offsets[1] - offsets[0]) != tensor_bytes(tensor))
        return error_set(error, "its data_offsets do not fit its shape");
    if ((uint64_t)offsets[1] > data.len)
        return error_set(error, "the file is truncated: it has %zu bytes of data, not %" PRId64,
                         data.len, offsets[1]);
    tensor->data = data.data + offsets[0];
    return 0;
}

static int compare_places(const void *left, const void *right)
{
    const char *a = ((const struct named_tensor *)left)->tensor.data;
    const char *b = ((const struct named_tensor *)right)->tensor.data;
    return (a > b) - (a < b);
}

static int check_coverage(struct named_tensor *items, size_t count, struct str data,
                          struct error *error)
{
    qsort(items, count, sizeof *items, compare_places);
    size_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        if (items[i].tensor.data != data.data + covered)
            return error_set(error, "tensor %s overlaps another or follows a gap", items[i].name);
        covered += tensor_bytes(&items[i].tensor);
    }
    if (covered != data.len)
        return error_set(error, "%zu bytes follow the last tensor", data.len - covered);
    return 0;
}

int safetensors_read(struct tensor_list *list, struct jreader *reader, struct str file,
                     struct error *error)
{
    uint64_t header_bytes;
    if (str_starts(file, "version https://git-lfs"))
        return error_set(error, "it is a Git LFS pointer; run 'git lfs pull' in its folder");
    if (file.len < sizeof header_bytes)
        return error_set(error, "the file is truncated: it has no header");
    memcpy(&header_bytes, file.data, sizeof header_bytes);
    file = str_skip(file, sizeof header_bytes);
    if (header_bytes > HEADER_BYTES_MAX)
        return error_set(error, "not a safetensors file: its header would be over 100 MB");
    if (header_bytes > file.len)
        return error_set(error, "the file is truncated inside its header");

    const struct jvalue *root = jreader_parse(reader, (struct str){file.data, header_bytes}, error);
    if (!root)
        return -1;
    if (root->type != JVALUE_OBJECT)
        return error_set(error, "not a safetensors file: its header is not an object");
    size_t first = list->count;
    struct named_tensor *items = reallocarray(list->items, first + root->count + 1, sizeof *items);
    if (!items)
        return error_set(error, "out of memory");
    list->items = items;

    struct str data = str_skip(file, header_bytes);
    JVALUE_EACH (entry, root) {
        if (str_is(entry->key, "__metadata__"))
            continue;
        struct named_tensor item = {};
        if (read_tensor(&item.tensor, entry, data, error))
            return error_wrap(error, "tensor %.*s", STR_FMT(entry->key));
        item.name = strndup(entry->key.data, entry->key.len);
        if (!item.name)
            return error_set(error, "out of memory");
        items[list->count++] = item;
    }
    return check_coverage(items + first, list->count - first, data, error);
}

void tensor_list_free(struct tensor_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].name);
    free(list->items);
    *list = (struct tensor_list){};
}
