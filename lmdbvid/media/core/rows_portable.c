// The row steps in plain C: the definition, and the version for any processor.
#include "rows.h"

enum { BLOCK = 64 };

static void filter_rows(uint8_t *line, const uint8_t *rows, ptrdiff_t stride, int width, const Filter *filter) {
    // Tap by tap over a block, which compilers turn into vector code.
    for (int start = 0; start < width; start += BLOCK) {
        int count = width - start < BLOCK ? width - start : BLOCK;
        int16_t sums[BLOCK] = {0};
        for (int tap = 0; tap < filter->taps; tap++) {
            const uint8_t *row = rows + tap * stride + start;
            for (int x = 0; x < count; x++) sums[x] = (int16_t)(sums[x] + row[x] * filter->weights[tap]);
        }
        for (int x = 0; x < count; x++) {
            line[start + x] = clamp_byte((sums[x] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS);
        }
    }
}

static void filter_columns(int16_t *out, const uint8_t *line, const Columns *columns) {
    for (int x = 0; x < columns->count; x++) {
        const Filter *filter = &columns->filters[x];
        int sum = 0;
        for (int tap = 0; tap < filter->taps; tap++) sum += line[filter->first + tap] * filter->weights[tap];
        out[x] = (int16_t)sum;
    }
}

// A value in 1/64 times a factor in 1/8192, rounded to 1/16.
static int scale_rounded(int value, int factor) { return (value * factor + (1 << 14)) >> 15; }

static void filtered_to_rgb(uint8_t *rgb, const int16_t *y, const int16_t *u, const int16_t *v, int width,
                            const Color *color) {
    for (int x = 0; x < width; x++, rgb += 3) {
        int luma = scale_rounded(y[x] - color->black * 64, color->luma) + 8;  // 8/16 rounds the result
        int blue = u[x] - 128 * 64, red = v[x] - 128 * 64;
        int green = scale_rounded(blue, color->green_u) + scale_rounded(red, color->green_v);
        rgb[0] = clamp_byte((luma + scale_rounded(red, color->red_v)) >> 4);
        rgb[1] = clamp_byte((luma + green) >> 4);
        rgb[2] = clamp_byte((luma + scale_rounded(blue, color->blue_u)) >> 4);
    }
}

// A whole value times a factor in 1/8192, rounded down.
static int scale_down(int value, int factor) { return (value * factor) >> 13; }

static void bytes_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width,
                         const Color *color) {
    for (int x = 0; x < width; x++, rgb += 3) {
        int luma = scale_down(y[x] - color->black, color->luma), blue = u[x / 2] - 128, red = v[x / 2] - 128;
        rgb[0] = clamp_byte(luma + scale_down(red, color->red_v));
        rgb[1] = clamp_byte(luma + scale_down(blue, color->green_u) + scale_down(red, color->green_v));
        rgb[2] = clamp_byte(luma + scale_down(blue, color->blue_u));
    }
}

const RowSteps PORTABLE_ROWS = {"portable", filter_rows, filter_columns, filtered_to_rgb, bytes_to_rgb};
