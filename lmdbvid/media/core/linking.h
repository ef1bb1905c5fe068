// Finding functions at run time, in a library that a Python package has loaded and in those that it links to.
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

// NULL unless it is loaded already.
static inline void *loaded_library(const char *path) { return dlopen(path, RTLD_LAZY | RTLD_NOLOAD); }

// Sets the pointer at `function`, which another thread may be using. False, and unchanged, for an unknown name.
static inline bool look_up(void *library, const char *name, void *function) {
    void *found = library ? dlsym(library, name) : NULL;
    if (found) *(void **)function = found;
    return found != NULL;
}

// For each of a list of X(result, name, parameters): its field in a struct, and filling that in `functions`.
#define DECLARE(result, name, parameters) result(*name) parameters;
#define LOOK_UP(result, name, parameters) \
    if (!look_up(library, #name, &functions->name)) return false;
