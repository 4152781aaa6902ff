/* cmocka, with the headers that it expects first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base.h"

/* Fails with a message that names the case. The trap tells the analyser that fail_msg() is final.
 */
#define CHECK(condition, ...)                                                                      \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg(__VA_ARGS__);                                                                 \
            __builtin_trap();                                                                      \
        }                                                                                          \
    } while (0)

#define UNIT_TEST(name) static void name(void **)
