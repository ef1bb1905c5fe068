// The four steps that painting a frame is made of, each on one row.
//
// rows_portable.c defines what they compute. The other versions give the same integers, faster.
#pragma once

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
} RowSteps;

extern const RowSteps PORTABLE_ROWS;
const RowSteps *avx2_rows(void);  // these two are NULL on a processor that lacks them
const RowSteps *neon_rows(void);

static inline uint8_t clamp_byte(int value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }
