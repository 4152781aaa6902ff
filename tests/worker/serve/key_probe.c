/* key_probe API-PATH < BODY: prints the hash of each block of the key that a router would make. */
#include <inttypes.h>
#include <stdio.h>

#include "proto/key.h"

int main(int argc, char **argv)
{
    struct jreader *reader = jreader_new();
    struct error error;
    struct key key = {};
    const struct jvalue *body = jreader_load(reader, "/dev/stdin", &error);
    bool failed = argc != 2 || !body || key_build(&key, api_from_path(str_from(argv[1])), body);
    for (size_t i = 0; i < key.count; i++)
        printf("%" PRIu64 "\n", key.blocks[i].hash);
    key_free(&key);
    jreader_free(reader);
    return failed;
}
