// A target for libFuzzer: any bytes as tiles, after 9 that describe them. It aborts if two versions differ.
#include <stdlib.h>
#include <string.h>

#include "tiles.h"

enum { HEADER_BYTES = 9 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < HEADER_BYTES) return 0;
    Tiles tiles = {data[0] | data[1] << 8, data[2] | data[3] << 8, data[4], data[5], data[6], data[7], data[8]};
    const RowSteps *vector = avx2_rows() ? avx2_rows() : neon_rows() ? neon_rows() : &PORTABLE_ROWS;
    size_t sample_bytes = tiles_sample_bytes(&tiles);
    if (!sample_bytes || sample_bytes / 16 > size) return 0;  // as module.c does
    uint8_t *first = malloc(sample_bytes), *second = malloc(sample_bytes);
    bool unpacked = tiles_unpack(&tiles, data + HEADER_BYTES, size - HEADER_BYTES, &PORTABLE_ROWS, first);
    if (unpacked != tiles_unpack(&tiles, data + HEADER_BYTES, size - HEADER_BYTES, vector, second)) abort();
    if (unpacked && memcmp(first, second, sample_bytes)) abort();
    free(first);
    free(second);
    return 0;
}
