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
        int16x8_t low = scale_down(vld1_u8(y + x), c.black, c.luma), high = scale_down(vld1_u8(y + x + 8), c.black, c.luma);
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

const RowSteps *neon_rows(void) {
    static const RowSteps steps = {"neon", filter_rows, filter_columns, filtered_to_rgb, bytes_to_rgb};
    return &steps;
}
#else
const RowSteps *neon_rows(void) { return NULL; }
#endif
