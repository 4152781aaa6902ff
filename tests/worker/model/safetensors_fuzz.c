/* Every tensor that is accepted lies inside the file. */
#include <assert.h>

#include "worker/model/safetensors.h"

static void read_file(struct jreader *reader, struct str file)
{
    struct tensor_list list = {};
    struct error error;
    if (!safetensors_read(&list, reader, file, &error)) {
        for (size_t i = 0; i < list.count; i++) {
            const char *start = list.items[i].tensor.data;
            assert(start > file.data && start < file.data + file.len);
            assert(tensor_bytes(&list.items[i].tensor) <= (size_t)(file.data + file.len - start));
        }
    }
    tensor_list_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct jreader *reader = jreader_new();
    struct str input = {(const char *)data, size};
    read_file(reader, input);

    /* Again with the first line as the header, so that mutations need not mend its length. */
    struct buf file = {};
    struct str header = str_cut(&input, '\n');
    uint64_t header_bytes = header.len;
    buf_append(&file, &header_bytes, sizeof header_bytes);
    buf_put(&file, header);
    buf_put(&file, input);
    read_file(reader, buf_str(&file));
    buf_free(&file);
    jreader_free(reader);
    return 0;
}
