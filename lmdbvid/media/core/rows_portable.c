// The row steps in plain C: the definition, and the version for any processor.
#include <string.h>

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

static void jpeg_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width) {
    for (int x = 0; x < width; x++, rgb += 3) {
        int blue = u[x] - 128, red = v[x] - 128, half = 1 << 15;
        rgb[0] = clamp_byte(y[x] + red + ((JPEG_RED_V * red + half) >> 16));
        rgb[1] = clamp_byte(y[x] - red + ((JPEG_GREEN_U * blue + JPEG_GREEN_V * red + half) >> 16));
        rgb[2] = clamp_byte(y[x] + 2 * blue + ((JPEG_BLUE_U * blue + half) >> 16));
    }
}

static void interleave(uint8_t *rgb, const uint8_t *red, const uint8_t *green, const uint8_t *blue, int width) {
    for (int x = 0; x < width; x++, rgb += 3) {
        rgb[0] = red[x];
        rgb[1] = green[x];
        rgb[2] = blue[x];
    }
}

// Of each column, and transposed. No sum can overflow 32 bits: the factors of one add up to less than 65536.
static void transform_columns(int16_t *restrict out, const int16_t *restrict in, int shift) {
    for (int i = 0; i < 4; i++) {
        for (int x = 0; x < 8; x++) {
            int32_t even = 1 << (shift - 1), odd = 0;
            for (int k = 0; k < 4; k++) {
                even += DCT_EVEN[i][k] * in[16 * k + x];
                odd += DCT_ODD[i][k] * in[16 * k + 8 + x];
            }
            int32_t sum = (even + odd) >> shift, difference = (even - odd) >> shift;
            out[8 * x + i] = (int16_t)(sum < INT16_MIN ? INT16_MIN : sum > INT16_MAX ? INT16_MAX : sum);
            out[8 * x + 7 - i] =
                (int16_t)(difference < INT16_MIN ? INT16_MIN : difference > INT16_MAX ? INT16_MAX : difference);
        }
    }
}

static void inverse_dct(uint8_t *out, ptrdiff_t stride, const BlockRow *blocks, const int16_t quantisers[64]) {
    for (int number = 0; number < blocks->count; number++, out += blocks->sample_step) {
        int16_t block[64], halfway[64];
        for (int i = 0; i < 64; i++) block[i] = (int16_t)(blocks->first[number * blocks->step + i] * quantisers[i]);
        transform_columns(halfway, block, DCT_COLUMNS_SHIFT);
        transform_columns(block, halfway, DCT_ROWS_SHIFT);
        for (int y = 0; y < 8; y++) {
            for (int x = 0; x < 8; x++) out[y * stride + x] = clamp_byte(block[8 * y + x] + 128);
        }
    }
}

static void transpose_bits(uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word, moved;
        memcpy(&word, bytes + i, 8);
#define SWAP(mask, distance)                    \
    moved = (word ^ word >> distance) & mask; \
    word ^= moved ^ moved << distance;
        BIT_SWAPS(SWAP)
        memcpy(bytes + i, &word, 8);
    }
}

static void undo_gradient(uint8_t *out, ptrdiff_t stride, const uint8_t *residuals, int height, int width) {
    for (int y = 0; y < height; y++, out += stride, residuals += width) {
        undo_gradient_from(0, out, y ? out - stride : NULL, residuals, width);
    }
}

const RowSteps PORTABLE_ROWS = ROW_STEPS("portable");
