// The row steps for NEON. As for AVX2, nothing outside a row is read or written.
#include "rows.h"

#if defined(__aarch64__)
#include <arm_neon.h>

enum { WIDE = 16 };

static inline int moved_back(int x, int width) { return x + WIDE > width ? width - WIDE : x; }
static inline int16x8_t widen(uint8x8_t bytes) { return vreinterpretq_s16_u16(vmovl_u8(bytes)); }
static inline int16x8_t less(int16x8_t values, int amount) { return vsubq_s16(values, vdupq_n_s16((int16_t)amount)); }

static void filter_rows(uint8_t *line, const uint8_t *rows, ptrdiff_t stride, int width, const Filter *filter) {
    if (width < WIDE) {
        PORTABLE_ROWS.filter_rows(line, rows, stride, width, filter);
        return;
    }
    for (int next = 0; next < width; next += WIDE) {
        int x = moved_back(next, width);
        int16x8_t low = vdupq_n_s16(0), high = low;
        for (int tap = 0; tap < filter->taps; tap++) {
            uint8x16_t bytes = vld1q_u8(rows + tap * stride + x);
            low = vmlaq_n_s16(low, widen(vget_low_u8(bytes)), filter->weights[tap]);
            high = vmlaq_n_s16(high, widen(vget_high_u8(bytes)), filter->weights[tap]);
        }
        vst1q_u8(line + x, vcombine_u8(vqrshrun_n_s16(low, WEIGHT_BITS), vqrshrun_n_s16(high, WEIGHT_BITS)));
    }
}

static inline int16x8_t sum_of_steps(const uint8_t *line, const Step *steps, int count, int half) {
    int16x8_t low = vdupq_n_s16(0), high = low;
    for (const Step *step = steps; step < steps + count; step++) {
        uint8x16_t bytes = vqtbl1q_u8(vld1q_u8(line + step->offset[half]), vld1q_u8(step->pick[half]));
        int8x16_t weights = vld1q_s8(step->weights[half]);
        low = vmlaq_s16(low, widen(vget_low_u8(bytes)), vmovl_s8(vget_low_s8(weights)));
        high = vmlaq_s16(high, widen(vget_high_u8(bytes)), vmovl_s8(vget_high_s8(weights)));
    }
    return vpaddq_s16(low, high);
}

static void filter_columns(int16_t *out, const uint8_t *line, const Columns *columns) {
    int num_parts = 1 << columns->halvings, steps_per_part = columns->steps_per_part;
    for (int x = 0; x < columns->count; x += GROUP / 2) {
        const Step *steps = columns->steps + x / GROUP * num_parts * steps_per_part;
        int16x8_t parts[8] = {0};
        for (int part = 0; part < num_parts; part++) {
            parts[part] = sum_of_steps(line, steps + part * steps_per_part, steps_per_part, x / (GROUP / 2) % 2);
        }
        for (int left = num_parts / 2; left > 0; left /= 2) {  // add neighbours, until one sum per output
            for (int part = 0; part < left; part++) parts[part] = vpaddq_s16(parts[2 * part], parts[2 * part + 1]);
        }
        vst1q_s16(out + x, parts[0]);
    }
}

static void filtered_to_rgb(uint8_t *rgb, const int16_t *y, const int16_t *u, const int16_t *v, int width,
                            const Color *color) {
    const Color c = *color;
    int x = 0;
    for (; x + 8 <= width; x += 8) {
        int16x8_t luma = vqrdmulhq_n_s16(less(vld1q_s16(y + x), 64 * c.black), c.luma);
        int16x8_t blue = less(vld1q_s16(u + x), 64 * 128), red = less(vld1q_s16(v + x), 64 * 128);
        int16x8_t green = vaddq_s16(vqrdmulhq_n_s16(blue, c.green_u), vqrdmulhq_n_s16(red, c.green_v));
        uint8x8x3_t pixels = {{
            vqrshrun_n_s16(vaddq_s16(luma, vqrdmulhq_n_s16(red, c.red_v)), 4),
            vqrshrun_n_s16(vaddq_s16(luma, green), 4),
            vqrshrun_n_s16(vaddq_s16(luma, vqrdmulhq_n_s16(blue, c.blue_u)), 4),
        }};
        vst3_u8(rgb + 3 * x, pixels);
    }
    PORTABLE_ROWS.filtered_to_rgb(rgb + 3 * x, y + x, u + x, v + x, width - x, color);
}

// The instruction doubles the product, and keeps its upper 16 bits: 4 * 2 / 65536 is 1 / 8192.
static inline int16x8_t scale_down(uint8x8_t bytes, int offset, int16_t factor) {
    return vqdmulhq_n_s16(vshlq_n_s16(less(widen(bytes), offset), 2), factor);
}

// Each of 8 chroma terms goes to two of 16 pixels.
static inline uint8x16_t channel(int16x8_t luma_low, int16x8_t luma_high, int16x8_t term) {
    return vcombine_u8(vqmovun_s16(vaddq_s16(luma_low, vzip1q_s16(term, term))),
                       vqmovun_s16(vaddq_s16(luma_high, vzip2q_s16(term, term))));
}

static void bytes_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width,
                         const Color *color) {
    const Color c = *color;
    int x = 0;
    for (; x + WIDE <= width; x += WIDE) {
        int16x8_t low = scale_down(vld1_u8(y + x), c.black, c.luma);
        int16x8_t high = scale_down(vld1_u8(y + x + 8), c.black, c.luma);
        uint8x8_t blue = vld1_u8(u + x / 2), red = vld1_u8(v + x / 2);
        uint8x16x3_t pixels = {{
            channel(low, high, scale_down(red, 128, c.red_v)),
            channel(low, high, vaddq_s16(scale_down(blue, 128, c.green_u), scale_down(red, 128, c.green_v))),
            channel(low, high, scale_down(blue, 128, c.blue_u)),
        }};
        vst3q_u8(rgb + 3 * x, pixels);
    }
    PORTABLE_ROWS.bytes_to_rgb(rgb + 3 * x, y + x, u + x / 2, v + x / 2, width - x, color);
}

// (blue * blue_factor + red * red_factor) / 65536, rounded.
static inline int16x8_t weighed(int16x8_t blue, int16_t blue_factor, int16x8_t red, int16_t red_factor) {
    int32x4_t low = vmlal_n_s16(vmull_n_s16(vget_low_s16(blue), blue_factor), vget_low_s16(red), red_factor);
    int32x4_t high = vmlal_high_n_s16(vmull_high_n_s16(blue, blue_factor), red, red_factor);
    return vcombine_s16(vrshrn_n_s32(low, 16), vrshrn_n_s32(high, 16));
}

static void jpeg_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width) {
    int x = 0;
    for (; x + 8 <= width; x += 8) {
        int16x8_t luma = widen(vld1_u8(y + x));
        int16x8_t blue = less(widen(vld1_u8(u + x)), 128), red = less(widen(vld1_u8(v + x)), 128);
        uint8x8x3_t pixels = {{
            vqmovun_s16(vaddq_s16(vaddq_s16(luma, red), weighed(blue, 0, red, JPEG_RED_V))),
            vqmovun_s16(vaddq_s16(vsubq_s16(luma, red), weighed(blue, JPEG_GREEN_U, red, JPEG_GREEN_V))),
            vqmovun_s16(vaddq_s16(vmlaq_n_s16(luma, blue, 2), weighed(blue, JPEG_BLUE_U, red, 0))),
        }};
        vst3_u8(rgb + 3 * x, pixels);
    }
    PORTABLE_ROWS.jpeg_to_rgb(rgb + 3 * x, y + x, u + x, v + x, width - x);
}

static void interleave(uint8_t *rgb, const uint8_t *red, const uint8_t *green, const uint8_t *blue, int width) {
    int x = 0;
    for (; x + WIDE <= width; x += WIDE) {
        uint8x16x3_t pixels = {{vld1q_u8(red + x), vld1q_u8(green + x), vld1q_u8(blue + x)}};
        vst3q_u8(rgb + 3 * x, pixels);
    }
    PORTABLE_ROWS.interleave(rgb + 3 * x, red + x, green + x, blue + x, width - x);
}

// Of each column of a block, and transposed.
static inline void transform_columns(int16x8_t rows[8], int shift) {
    int16x4_t halves[2][8];
    int16x8_t zipped[8];
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < 4; i++) {
            int32x4_t even = vdupq_n_s32(1 << (shift - 1)), odd = vdupq_n_s32(0), down = vdupq_n_s32(-shift);
            for (int k = 0; k < 4; k++) {
                even = vmlal_n_s16(even, half ? vget_high_s16(rows[2 * k]) : vget_low_s16(rows[2 * k]), DCT_EVEN[i][k]);
                odd = vmlal_n_s16(odd, half ? vget_high_s16(rows[2 * k + 1]) : vget_low_s16(rows[2 * k + 1]),
                                  DCT_ODD[i][k]);
            }
            halves[half][i] = vqmovn_s32(vshlq_s32(vaddq_s32(even, odd), down));
            halves[half][7 - i] = vqmovn_s32(vshlq_s32(vsubq_s32(even, odd), down));
        }
    }
    for (int i = 0; i < 8; i++) rows[i] = vcombine_s16(halves[0][i], halves[1][i]);
    for (int round = 0; round < 3; round++) {  // three perfect shuffles are a transposition
        for (int i = 0; i < 4; i++) {
            zipped[2 * i] = vzip1q_s16(rows[i], rows[i + 4]);
            zipped[2 * i + 1] = vzip2q_s16(rows[i], rows[i + 4]);
        }
        for (int i = 0; i < 8; i++) rows[i] = zipped[i];
    }
}

static void inverse_dct(uint8_t *out, ptrdiff_t stride, const BlockRow *blocks, const int16_t quantisers[64]) {
    for (int number = 0; number < blocks->count; number++, out += blocks->sample_step) {
        int16x8_t rows[8];
        for (int y = 0; y < 8; y++) {
            rows[y] =
                vmulq_s16(vld1q_s16(blocks->first + number * blocks->step + 8 * y), vld1q_s16(quantisers + 8 * y));
        }
        transform_columns(rows, DCT_COLUMNS_SHIFT);
        transform_columns(rows, DCT_ROWS_SHIFT);
        for (int y = 0; y < 8; y++) vst1_u8(out + y * stride, vqmovun_s16(vqaddq_s16(rows[y], vdupq_n_s16(128))));
    }
}

static void transpose_bits(uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i += WIDE) {
        uint64x2_t words = vreinterpretq_u64_u8(vld1q_u8(bytes + i)), moved;
#define SWAP(mask, distance)                                                               \
    moved = vandq_u64(veorq_u64(words, vshrq_n_u64(words, distance)), vdupq_n_u64(mask)); \
    words = veorq_u64(veorq_u64(words, moved), vshlq_n_u64(moved, distance));
        BIT_SWAPS(SWAP)
        vst1q_u8(bytes + i, vreinterpretq_u8_u64(words));
    }
}

static void undo_gradient(uint8_t *out, ptrdiff_t stride, const uint8_t *residuals, int height, int width) {
    const uint8x16_t zero = vdupq_n_u8(0);
    for (int y = 0; y < height; y++, out += stride, residuals += width) {
        uint8x16_t carry = zero;
        int x = 0;
        for (; x + WIDE <= width; x += WIDE) {
            uint8x16_t folded = vld1q_u8(residuals + x);
            uint8x16_t sums = veorq_u8(vshrq_n_u8(folded, 1), vtstq_u8(folded, vdupq_n_u8(1)));
            sums = vaddq_u8(sums, vextq_u8(zero, sums, 15));
            sums = vaddq_u8(sums, vextq_u8(zero, sums, 14));
            sums = vaddq_u8(sums, vextq_u8(zero, sums, 12));
            sums = vaddq_u8(vaddq_u8(sums, vextq_u8(zero, sums, 8)), carry);
            carry = vdupq_laneq_u8(sums, 15);
            vst1q_u8(out + x, y ? vaddq_u8(sums, vld1q_u8(out - stride + x)) : sums);
        }
        undo_gradient_from(x, out, y ? out - stride : NULL, residuals, width);
    }
}

const RowSteps *neon_rows(void) {
    static const RowSteps steps = ROW_STEPS("neon");
    return &steps;
}
#else
const RowSteps *neon_rows(void) { return NULL; }
#endif
