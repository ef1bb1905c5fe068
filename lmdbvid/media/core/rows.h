// The steps on rows of samples that decoding and painting are made of.
//
// rows_portable.c defines what they compute. The other versions give the same integers, faster.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WEIGHT_BITS = 6,  // a filter's weights sum to 64, so that a byte times a weight fits 16 bits
    GROUP = 16,       // columns are filtered this many at a time
    LINE_SLACK = 64,  // bytes that every scratch line has after its end, for whole vectors
};

// One output sample: the weighted sum of `taps` input samples from `first` on.
typedef struct {
    int first, taps;
    const int8_t *weights;
} Filter;

// Sixteen products for each half of a group: fetch 16 bytes at `offset`, pick from them, and weigh.
typedef struct {
    uint8_t pick[2][16];
    int8_t weights[2][16];
    int offset[2];
} Step;

// The filters of one output row, and the same as steps for vector code.
//
// Neighbouring outputs share one fetch while their taps lie within 16 bytes. That is 8 outputs of 2 taps
// each when shrinking by up to 2. Each of the `halvings` trades outputs for taps: 4 of 4, 2 of 8, 1 of 16.
typedef struct {
    const Filter *filters;
    const Step *steps;  // for each group, for each of its (1 << halvings) parts, `steps_per_part`
    int count, halvings, steps_per_part;
} Columns;

// From YUV to RGB. The factors are in 1/8192.
typedef struct {
    int16_t black, luma, red_v, green_u, green_v, blue_u;
} Color;

// Blocks of 8x8 coefficients of a JPEG, whose samples lie side by side.
typedef struct {
    const int16_t *first;
    int step, sample_step, count;  // from one to the next: in coefficients, and in the row of samples
} BlockRow;

// libjpeg's "islow" transform of 8 values, multiplied out and in 1/8192. Outputs i and 7 - i are the sum and the
// difference of row i of EVEN times the even inputs, and row i of ODD times the odd ones.
static const int16_t DCT_EVEN[4][4] = {
    {8192, 10703, 8192, 4433}, {8192, 4433, -8192, -10704}, {8192, -4433, -8192, 10704}, {8192, -10703, 8192, -4433}};
static const int16_t DCT_ODD[4][4] = {
    {11363, 9633, 6437, 2260}, {9633, -2259, -11362, -6436}, {6437, -11362, 2261, 9633}, {2260, -6436, 9633, -11363}};
enum { DCT_COLUMNS_SHIFT = 11, DCT_ROWS_SHIFT = 18 };

// What libjpeg adds to luma for each step of chroma, in 1/65536 and less a whole number, to fit 16 bits.
enum {
    JPEG_RED_V = 91881 - 65536,
    JPEG_GREEN_U = -22554,
    JPEG_GREEN_V = 65536 - 46802,
    JPEG_BLUE_U = 116130 - 2 * 65536
};

typedef struct {
    const char *name;
    // line[x] = the filter over rows[x], rows[x + stride], ..., rounded to a byte.
    void (*filter_rows)(uint8_t *line, const uint8_t *rows, ptrdiff_t stride, int width, const Filter *filter);
    // out[x] = filter x over the line, in 1/64. It may fill `out` up to the end of a group.
    void (*filter_columns)(int16_t *out, const uint8_t *line, const Columns *columns);
    // RGB from three results of `filter_columns`.
    void (*filtered_to_rgb)(uint8_t *rgb, const int16_t *y, const int16_t *u, const int16_t *v, int width,
                            const Color *color);
    // RGB from bytes, with one u and v for two pixels, rounded down at each step as FFmpeg does on x86.
    void (*bytes_to_rgb)(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width,
                         const Color *color);
    // RGB from bytes, with one u and v for each pixel, as libjpeg rounds.
    void (*jpeg_to_rgb)(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width);
    void (*interleave)(uint8_t *rgb, const uint8_t *red, const uint8_t *green, const uint8_t *blue, int width);
    // Eight rows of samples, from blocks that are multiplied by their quantisers.
    void (*inverse_dct)(uint8_t *out, ptrdiff_t stride, const BlockRow *blocks, const int16_t quantisers[64]);
    // In each 8 bytes, bit j of byte k becomes bit k of byte j. `size` is a multiple of 16.
    void (*transpose_bits)(uint8_t *bytes, size_t size);
    // Samples from what their left, upper and upper left neighbours leave over, as docs/format.md says.
    void (*undo_gradient)(uint8_t *out, ptrdiff_t stride, const uint8_t *residuals, int height, int width);
} RowSteps;

// Each version has static functions of these names.
#define ROW_STEPS(name)                                                                                          \
    {name, filter_rows, filter_columns, filtered_to_rgb, bytes_to_rgb, jpeg_to_rgb, interleave, inverse_dct, \
     transpose_bits, undo_gradient}

extern const RowSteps PORTABLE_ROWS;
const RowSteps *avx2_rows(void);  // these two are NULL on a processor that lacks them
const RowSteps *neon_rows(void);

static inline bool within(int value, int low, int high) { return low <= value && value <= high; }
static inline uint8_t clamp_byte(int value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }

// The rest of a row of `undo_gradient` from x on. `above` is NULL in the first.
static inline void undo_gradient_from(int x, uint8_t *out, const uint8_t *above, const uint8_t *residuals, int width) {
    int sum = x ? out[x - 1] - (above ? above[x - 1] : 0) : 0;
    for (; x < width; x++) {
        sum += residuals[x] >> 1 ^ -(residuals[x] & 1);
        out[x] = (uint8_t)(sum + (above ? above[x] : 0));
    }
}

// Transposing 8x8 bits in a little-endian word is three swaps: of the bits in each mask, with those so far above.
#define BIT_SWAPS(SWAP) SWAP(0x00AA00AA00AA00AA, 7) SWAP(0x0000CCCC0000CCCC, 14) SWAP(0x00000000F0F0F0F0, 28)
