/* Prints the folder that a model's name resolves to. */
#include <stdio.h>

#include "worker/model/hub.h"

int main(int argc, char **argv)
{
    struct buf folder = {};
    struct error error = {"usage: hub_probe NAME"};
    bool failed = argc != 2 || hub_resolve(argv[1], &folder, &error);
    fputs(failed ? error.message : buf_cstr(&folder), failed ? stderr : stdout);
    buf_free(&folder);
    return failed ? 2 : 0;
}
