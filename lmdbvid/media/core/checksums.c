#include "checksums.h"

#include "linking.h"

struct XXH3 xxh3;

bool xxh3_link(const char *library_path) {
    void *library = loaded_library(library_path);
    // Newer builds have a second version of some functions, which picks the processor's widest vectors.
    return (look_up(library, "XXH3_64bits_dispatch", &xxh3.of) || look_up(library, "XXH3_64bits", &xxh3.of)) &&
           (look_up(library, "XXH3_64bits_update_dispatch", &xxh3.update) ||
            look_up(library, "XXH3_64bits_update", &xxh3.update)) &&
           look_up(library, "XXH3_createState", &xxh3.new_state) &&
           look_up(library, "XXH3_freeState", &xxh3.free_state) && look_up(library, "XXH3_64bits_reset", &xxh3.reset) &&
           look_up(library, "XXH3_64bits_digest", &xxh3.digest);
}
