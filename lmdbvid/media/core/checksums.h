// XXH3, found at run time in the library that Python's xxhash has loaded.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern struct XXH3 {
    uint64_t (*of)(const void *bytes, size_t size);
    void *(*new_state)(void);
    int (*free_state)(void *state);
    int (*reset)(void *state);
    int (*update)(void *state, const void *bytes, size_t size);
    uint64_t (*digest)(const void *state);
} xxh3;

bool xxh3_link(const char *library_path);
