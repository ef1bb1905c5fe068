// A target for libFuzzer: any bytes as a JPEG, with its own index and with a changed one.
//
// The last 8 bytes choose a box and the change. It aborts if the box differs from that part of the whole picture.
#include <stdlib.h>
#include <string.h>

#include "jpeg.h"

enum { CHOICES = 8, MOST_MCUS = 4096 };

static uint8_t *decoded(const Jpeg *jpeg, const uint8_t *index, McuBox box, const RowSteps *steps) {
    size_t size = 0;
    for (int plane = 0; plane < jpeg->planes; plane++) size += jpeg_plane_bytes(jpeg, box, plane);
    uint8_t *samples = malloc(size);
    if (jpeg_decode(jpeg, index, jpeg_index_bytes(jpeg), box, steps, samples)) return samples;
    free(samples);
    return NULL;
}

static void compare(const Jpeg *jpeg, const uint8_t *whole, const uint8_t *part, McuBox box) {
    if (!whole || !part) abort();
    for (int plane = 0; plane < jpeg->planes; plane++) {
        int height = 8 << (plane ? 0 : jpeg->shift_y), width = 8 << (plane ? 0 : jpeg->shift_x);
        for (int row = 0; row < box.rows * height; row++, part += box.columns * width) {
            const uint8_t *expected = whole + ((box.top * height + row) * jpeg->mcu_columns + box.left) * width;
            if (memcmp(part, expected, (size_t)(box.columns * width))) abort();
        }
        whole += jpeg->mcu_rows * height * jpeg->mcu_columns * width;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size <= CHOICES) return 0;
    const uint8_t *choices = data + (size -= CHOICES);
    uint8_t *file = memcpy(malloc(size), data, size);  // so that the sanitizer knows where it ends
    const RowSteps *vector = avx2_rows() ? avx2_rows() : neon_rows() ? neon_rows() : &PORTABLE_ROWS;
    Jpeg jpeg;
    if (jpeg_parse(&jpeg, file, size) && jpeg.is_indexable && jpeg.mcu_rows * jpeg.mcu_columns <= MOST_MCUS) {
        McuBox all = {0, 0, jpeg.mcu_rows, jpeg.mcu_columns};
        McuBox box = {.top = choices[0] % all.rows, .left = choices[1] % all.columns};
        box.rows = choices[2] % (all.rows - box.top) + 1;
        box.columns = choices[3] % (all.columns - box.left) + 1;
        uint8_t *index = calloc(jpeg_index_bytes(&jpeg), 1);
        if (jpeg_make_index(&jpeg, index)) {
            uint8_t *whole = decoded(&jpeg, index, all, &PORTABLE_ROWS), *part = decoded(&jpeg, index, box, vector);
            compare(&jpeg, whole, part, box);
            free(whole);
            free(part);
        }
        index[(size_t)(choices[4] | choices[5] << 8) % jpeg_index_bytes(&jpeg)] ^= choices[6];
        free(decoded(&jpeg, index, box, choices[7] & 1 ? vector : &PORTABLE_ROWS));
        free(index);
    }
    free(file);
    return 0;
}
