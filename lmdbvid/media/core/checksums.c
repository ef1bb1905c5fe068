#include "checksums.h"

#include <dlfcn.h>

struct XXH3 xxh3;

// Newer builds have a second version of some functions, which picks the processor's widest vectors.
static bool look_up(void *library, void *function, const char *name, const char *faster_name) {
    void *found = faster_name ? dlsym(library, faster_name) : NULL;
    return (*(void **)function = found ? found : dlsym(library, name)) != NULL;
}

bool xxh3_link(const char *library_path) {
    void *library = dlopen(library_path, RTLD_LAZY | RTLD_NOLOAD);
    return library && look_up(library, &xxh3.of, "XXH3_64bits", "XXH3_64bits_dispatch") &&
           look_up(library, &xxh3.new_state, "XXH3_createState", NULL) &&
           look_up(library, &xxh3.free_state, "XXH3_freeState", NULL) &&
           look_up(library, &xxh3.reset, "XXH3_64bits_reset", NULL) &&
           look_up(library, &xxh3.update, "XXH3_64bits_update", "XXH3_64bits_update_dispatch") &&
           look_up(library, &xxh3.digest, "XXH3_64bits_digest", NULL);
}
