// The row steps for AVX2, 32 pixels at a time.
//
// Nothing outside a row is read or written: the last vector is moved back, and overlaps the one before.
#include "rows.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2"))) static
#define AVX2_INLINE __attribute__((target("avx2"), always_inline)) static inline

enum { WIDE = 32 };
typedef __m256i Vector;

AVX2_INLINE Vector load(const void *at) { return _mm256_loadu_si256(at); }
AVX2_INLINE Vector load_halves(const void *low, const void *high) { return _mm256_loadu2_m128i(high, low); }
AVX2_INLINE Vector all(int value) { return _mm256_set1_epi16((short)value); }
AVX2_INLINE Vector add(Vector a, Vector b) { return _mm256_add_epi16(a, b); }
AVX2_INLINE int moved_back(int x, int width) { return x + WIDE > width ? width - WIDE : x; }

// Two rows at a time: their bytes are interleaved, and one instruction weighs and adds each pair.
AVX2_INLINE void filter_rows_by(uint8_t *restrict line, const uint8_t *rows, ptrdiff_t stride, int width,
                                const int8_t *restrict weights, int taps) {
    for (int next = 0; next < width; next += WIDE) {
        int x = moved_back(next, width);
        Vector low = all(1 << (WEIGHT_BITS - 1)), high = low;
        for (int tap = 0; tap < taps; tap += 2) {
            int paired = tap + 1 < taps;
            Vector first = load(rows + tap * stride + x), second = load(rows + (tap + paired) * stride + x);
            Vector pair = all((uint8_t)weights[tap] | (paired ? (uint8_t)weights[tap + 1] << 8 : 0));
            low = add(low, _mm256_maddubs_epi16(_mm256_unpacklo_epi8(first, second), pair));
            high = add(high, _mm256_maddubs_epi16(_mm256_unpackhi_epi8(first, second), pair));
        }
        Vector bytes = _mm256_packus_epi16(_mm256_srai_epi16(low, WEIGHT_BITS), _mm256_srai_epi16(high, WEIGHT_BITS));
        _mm256_storeu_si256((void *)(line + x), bytes);
    }
}

AVX2 void filter_rows(uint8_t *line, const uint8_t *rows, ptrdiff_t stride, int width, const Filter *filter) {
    if (width < WIDE) {
        PORTABLE_ROWS.filter_rows(line, rows, stride, width, filter);
        return;
    }
    switch (filter->taps) {  // with a constant, the weights stay in registers
        case 1: filter_rows_by(line, rows, stride, width, filter->weights, 1); break;
        case 2: filter_rows_by(line, rows, stride, width, filter->weights, 2); break;
        case 3: filter_rows_by(line, rows, stride, width, filter->weights, 3); break;
        case 4: filter_rows_by(line, rows, stride, width, filter->weights, 4); break;
        default: filter_rows_by(line, rows, stride, width, filter->weights, filter->taps);
    }
}

AVX2_INLINE Vector sum_of_steps(const uint8_t *line, const Step *steps, int count) {
    Vector sum = _mm256_setzero_si256();
    for (const Step *step = steps; step < steps + count; step++) {
        Vector bytes = load_halves(line + step->offset[0], line + step->offset[1]);
        sum = add(sum, _mm256_maddubs_epi16(_mm256_shuffle_epi8(bytes, load(step->pick)), load(step->weights)));
    }
    return sum;
}

AVX2_INLINE void filter_columns_by(int16_t *out, const uint8_t *line, const Columns *columns, int halvings,
                                   int steps_per_part) {
    const Step *steps = columns->steps;
    for (int x = 0, count = columns->count; x < count; x += GROUP) {
        Vector parts[8];
        for (int part = 0; part < 1 << halvings; part++, steps += steps_per_part) {
            parts[part] = sum_of_steps(line, steps, steps_per_part);
        }
        for (int left = (1 << halvings) / 2; left > 0; left /= 2) {  // add neighbours, until one sum per output
            for (int part = 0; part < left; part++) {
                parts[part] = _mm256_hadd_epi16(parts[2 * part], parts[2 * part + 1]);
            }
        }
        _mm256_storeu_si256((void *)(out + x), parts[0]);
    }
}

AVX2 void filter_columns(int16_t *out, const uint8_t *line, const Columns *columns) {
    int steps = columns->steps_per_part;  // as above, constants let the compiler unroll
    if (columns->halvings == 0 && steps == 1) filter_columns_by(out, line, columns, 0, 1);
    else if (columns->halvings == 0 && steps == 2) filter_columns_by(out, line, columns, 0, 2);
    else if (columns->halvings == 0) filter_columns_by(out, line, columns, 0, steps);
    else if (columns->halvings == 1) filter_columns_by(out, line, columns, 1, steps);
    else if (columns->halvings == 2) filter_columns_by(out, line, columns, 2, steps);
    else filter_columns_by(out, line, columns, 3, steps);
}

// Byte i of each third of 16 RGB pixels is channel (16 * third + i) % 3 of pixel (16 * third + i) / 3.
#define PICK(third, channel, i) (char)((16 * third + (i)) % 3 == channel ? (16 * third + (i)) / 3 : -1)
#define PICK4(t, c, i) PICK(t, c, i), PICK(t, c, i + 1), PICK(t, c, i + 2), PICK(t, c, i + 3)
#define PICK16(t, c) PICK4(t, c, 0), PICK4(t, c, 4), PICK4(t, c, 8), PICK4(t, c, 12)
#define SPREAD(bytes, t, c) _mm256_shuffle_epi8(bytes, _mm256_setr_epi8(PICK16(t, c), PICK16(t, c)))
#define THIRD(t) _mm256_or_si256(_mm256_or_si256(SPREAD(red, t, 0), SPREAD(green, t, 1)), SPREAD(blue, t, 2))

AVX2_INLINE void store_rgb(uint8_t *rgb, Vector red, Vector green, Vector blue) {
    Vector first = THIRD(0), second = THIRD(1), third = THIRD(2);  // each half has its own 16 pixels
    _mm256_storeu_si256((void *)rgb, _mm256_permute2x128_si256(first, second, 0x20));
    _mm256_storeu_si256((void *)(rgb + 32), _mm256_permute2x128_si256(third, first, 0x30));
    _mm256_storeu_si256((void *)(rgb + 64), _mm256_permute2x128_si256(second, third, 0x31));
}

AVX2 void filtered_to_rgb(uint8_t *rgb, const int16_t *y, const int16_t *u, const int16_t *v, int width,
                          const Color *color) {
    if (width < WIDE) {
        PORTABLE_ROWS.filtered_to_rgb(rgb, y, u, v, width, color);
        return;
    }
    const Color c = *color;
    for (int next = 0; next < width; next += WIDE) {
        int x = moved_back(next, width);
        Vector reds[2], greens[2], blues[2];
        for (int half = 0; half < 2; half++) {  // pixels 0-7 with 16-23, then the others: packing sorts them
            int at = x + 8 * half;
            Vector luma = add(load_halves(y + at, y + at + 16), all(-64 * c.black));
            Vector blue = add(load_halves(u + at, u + at + 16), all(-64 * 128));
            Vector red = add(load_halves(v + at, v + at + 16), all(-64 * 128));
            Vector green = add(_mm256_mulhrs_epi16(blue, all(c.green_u)), _mm256_mulhrs_epi16(red, all(c.green_v)));
            luma = add(_mm256_mulhrs_epi16(luma, all(c.luma)), all(8));
            reds[half] = _mm256_srai_epi16(add(luma, _mm256_mulhrs_epi16(red, all(c.red_v))), 4);
            greens[half] = _mm256_srai_epi16(add(luma, green), 4);
            blues[half] = _mm256_srai_epi16(add(luma, _mm256_mulhrs_epi16(blue, all(c.blue_u))), 4);
        }
        store_rgb(rgb + 3 * x, _mm256_packus_epi16(reds[0], reds[1]), _mm256_packus_epi16(greens[0], greens[1]),
                  _mm256_packus_epi16(blues[0], blues[1]));
    }
}

AVX2_INLINE Vector scale_down(Vector values, int offset, int factor) {
    return _mm256_mulhi_epi16(_mm256_slli_epi16(add(values, all(-offset)), 3), all(factor));
}

// Each of 16 chroma terms goes to two of 32 pixels.
AVX2_INLINE Vector channel(Vector luma_low, Vector luma_high, Vector term) {
    return _mm256_packus_epi16(add(luma_low, _mm256_unpacklo_epi16(term, term)),
                               add(luma_high, _mm256_unpackhi_epi16(term, term)));
}

AVX2 void bytes_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width,
                       const Color *color) {
    const Color c = *color;
    int paired = width < WIDE ? 0 : width & ~1;
    for (int next = 0; next < paired; next += WIDE) {
        int x = moved_back(next, paired);
        Vector luma = load(y + x), zero = _mm256_setzero_si256();
        Vector low = scale_down(_mm256_unpacklo_epi8(luma, zero), c.black, c.luma);
        Vector high = scale_down(_mm256_unpackhi_epi8(luma, zero), c.black, c.luma);
        Vector blue = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(u + x / 2)));
        Vector red = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(v + x / 2)));
        Vector green = add(scale_down(blue, 128, c.green_u), scale_down(red, 128, c.green_v));
        store_rgb(rgb + 3 * x, channel(low, high, scale_down(red, 128, c.red_v)), channel(low, high, green),
                  channel(low, high, scale_down(blue, 128, c.blue_u)));
    }
    if (paired < width) {
        PORTABLE_ROWS.bytes_to_rgb(rgb + 3 * paired, y + paired, u + paired / 2, v + paired / 2, width - paired, color);
    }
}

AVX2_INLINE Vector pairs_of(int first, int second) {
    return _mm256_set1_epi32((int)((uint32_t)(uint16_t)first | (uint32_t)(uint16_t)second << 16));
}

// (blue * blue_factor + red * red_factor) / 65536, rounded.
AVX2_INLINE Vector weighed(Vector blue, int blue_factor, Vector red, int red_factor) {
    Vector factors = pairs_of(blue_factor, red_factor), half = _mm256_set1_epi32(1 << 15);
    Vector low = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpacklo_epi16(blue, red), factors), half);
    Vector high = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpackhi_epi16(blue, red), factors), half);
    return _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16));
}

AVX2_INLINE Vector widened(Vector bytes, int half) {
    return half ? _mm256_unpackhi_epi8(bytes, _mm256_setzero_si256())
                : _mm256_unpacklo_epi8(bytes, _mm256_setzero_si256());
}

AVX2 void jpeg_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *u, const uint8_t *v, int width) {
    if (width < WIDE) {
        PORTABLE_ROWS.jpeg_to_rgb(rgb, y, u, v, width);
        return;
    }
    for (int next = 0; next < width; next += WIDE) {
        int x = moved_back(next, width);
        Vector reds[2], greens[2], blues[2];
        for (int half = 0; half < 2; half++) {
            Vector luma = widened(load(y + x), half);
            Vector blue = add(widened(load(u + x), half), all(-128)), red = add(widened(load(v + x), half), all(-128));
            reds[half] = add(add(luma, red), weighed(blue, 0, red, JPEG_RED_V));
            greens[half] = add(_mm256_sub_epi16(luma, red), weighed(blue, JPEG_GREEN_U, red, JPEG_GREEN_V));
            blues[half] = add(add(luma, add(blue, blue)), weighed(blue, JPEG_BLUE_U, red, 0));
        }
        store_rgb(rgb + 3 * x, _mm256_packus_epi16(reds[0], reds[1]), _mm256_packus_epi16(greens[0], greens[1]),
                  _mm256_packus_epi16(blues[0], blues[1]));
    }
}

AVX2 void interleave(uint8_t *rgb, const uint8_t *red, const uint8_t *green, const uint8_t *blue, int width) {
    if (width < WIDE) {
        PORTABLE_ROWS.interleave(rgb, red, green, blue, width);
        return;
    }
    for (int next = 0; next < width; next += WIDE) {
        int x = moved_back(next, width);
        store_rgb(rgb + 3 * x, load(red + x), load(green + x), load(blue + x));
    }
}

// Four inputs, interleaved in two pairs, times their factors.
AVX2_INLINE Vector dot(Vector first, Vector second, const int16_t factors[4]) {
    return _mm256_add_epi32(_mm256_madd_epi16(first, pairs_of(factors[0], factors[2])),
                            _mm256_madd_epi16(second, pairs_of(factors[1], factors[3])));
}

// Each half of the vectors has the rows of a block. This transforms their columns, and transposes them.
AVX2_INLINE void transform_columns(Vector rows[8], int shift) {
    Vector sums[2][8], pairs[4], quads[8];
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < 4; i++) {
            pairs[i] = half ? _mm256_unpackhi_epi16(rows[i], rows[i + 4]) : _mm256_unpacklo_epi16(rows[i], rows[i + 4]);
        }
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            Vector even = _mm256_add_epi32(dot(pairs[0], pairs[2], DCT_EVEN[i]), _mm256_set1_epi32(1 << (shift - 1)));
            Vector odd = dot(pairs[1], pairs[3], DCT_ODD[i]);
            sums[half][i] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
            sums[half][7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
        }
    }
    for (int i = 0; i < 8; i++) rows[i] = _mm256_packs_epi32(sums[0][i], sums[1][i]);
    for (int round = 0; round < 3; round++) {  // three perfect shuffles are a transposition
        for (int i = 0; i < 4; i++) {
            quads[2 * i] = _mm256_unpacklo_epi16(rows[i], rows[i + 4]);
            quads[2 * i + 1] = _mm256_unpackhi_epi16(rows[i], rows[i + 4]);
        }
        for (int i = 0; i < 8; i++) rows[i] = quads[i];
    }
}

AVX2_INLINE void store_two_rows(uint8_t *out, ptrdiff_t stride, __m128i bytes) {
    _mm_storel_epi64((void *)out, bytes);
    _mm_storeh_pi((void *)(out + stride), _mm_castsi128_ps(bytes));
}

// Two blocks at a time. An odd one is done twice.
AVX2 void inverse_dct(uint8_t *out, ptrdiff_t stride, const BlockRow *blocks, const int16_t quantisers[64]) {
    const BlockRow row = *blocks;
    for (int first = 0; first < row.count; first += 2) {
        int second = first + 1 < row.count ? first + 1 : first;
        Vector rows[8];
        for (int y = 0; y < 8; y++) {
            Vector both = load_halves(row.first + first * row.step + 8 * y, row.first + second * row.step + 8 * y);
            rows[y] = _mm256_mullo_epi16(
                both, _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(quantisers + 8 * y))));
        }
        transform_columns(rows, DCT_COLUMNS_SHIFT);
        transform_columns(rows, DCT_ROWS_SHIFT);
        for (int y = 0; y < 8; y += 2) {
            Vector bytes = _mm256_xor_si256(_mm256_packs_epi16(rows[y], rows[y + 1]), _mm256_set1_epi8(-128));
            store_two_rows(out + y * stride + first * row.sample_step, stride, _mm256_castsi256_si128(bytes));
            store_two_rows(out + y * stride + second * row.sample_step, stride, _mm256_extracti128_si256(bytes, 1));
        }
    }
}

AVX2 void transpose_bits(uint8_t *bytes, size_t size) {
    size_t i = 0;
    for (; i + WIDE <= size; i += WIDE) {
        Vector words = load(bytes + i), moved;
#define SWAP(mask, distance)                                                                                       \
    moved = _mm256_and_si256(_mm256_xor_si256(words, _mm256_srli_epi64(words, distance)), _mm256_set1_epi64x(mask)); \
    words = _mm256_xor_si256(_mm256_xor_si256(words, moved), _mm256_slli_epi64(moved, distance));
        BIT_SWAPS(SWAP)
        _mm256_storeu_si256((void *)(bytes + i), words);
    }
    PORTABLE_ROWS.transpose_bits(bytes + i, size - i);
}

// Two rows at a time, one in each half of a vector, since sums cannot cheaply cross between the halves.
AVX2 void undo_gradient(uint8_t *out, ptrdiff_t stride, const uint8_t *residuals, int height, int width) {
    const Vector one = _mm256_set1_epi8(1), last = _mm256_set1_epi8(15), zero = _mm256_setzero_si256();
    int y = 0;
    for (; y + 2 <= height; y += 2, out += 2 * stride, residuals += 2 * width) {
        Vector carry = zero;
        int x = 0;
        for (; x + 16 <= width; x += 16) {
            Vector folded = load_halves(residuals + x, residuals + width + x);
            Vector sums = _mm256_xor_si256(_mm256_avg_epu8(_mm256_andnot_si256(one, folded), zero),
                                           _mm256_cmpeq_epi8(_mm256_and_si256(folded, one), one));
            sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 1));
            sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 2));
            sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 4));
            sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 8));
            Vector total = _mm256_shuffle_epi8(sums, last);
            sums = _mm256_add_epi8(sums, carry);
            carry = _mm256_add_epi8(carry, total);
            __m128i upper = _mm256_castsi256_si128(sums);
            if (y) upper = _mm_add_epi8(upper, _mm_loadu_si128((const void *)(out - stride + x)));
            _mm_storeu_si128((void *)(out + x), upper);
            _mm_storeu_si128((void *)(out + stride + x), _mm_add_epi8(upper, _mm256_extracti128_si256(sums, 1)));
        }
        if (x == width) continue;
        undo_gradient_from(x, out, y ? out - stride : NULL, residuals, width);
        undo_gradient_from(x, out + stride, out, residuals + width, width);
    }
    if (y < height) undo_gradient_from(0, out, y ? out - stride : NULL, residuals, width);
}

const RowSteps *avx2_rows(void) {
    static const RowSteps steps = ROW_STEPS("avx2");
    return __builtin_cpu_supports("avx2") ? &steps : NULL;
}
#else
const RowSteps *avx2_rows(void) { return NULL; }
#endif
