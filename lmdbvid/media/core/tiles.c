#include "tiles.h"

#include <string.h>

enum {
    PAIR = 16,          // samples: two groups of 8, whose widths share a byte
    PADDING_BYTES = 8,  // after each tile, so that any group can be loaded as 8 bytes
    LONGEST_SIDE = 1 << 20,
    MOST_PLANES = 1024,
};

// One plane's part of a tile, or all of a plane.
typedef struct {
    size_t top, left, height, width;
} Area;

static Area area_in(const Tiles *tiles, int plane, int top, int left, int side) {
    bool is_chroma = plane == 1 || plane == 2;
    int shift_y = is_chroma ? tiles->shift_y : 0, shift_x = is_chroma ? tiles->shift_x : 0;
    int height = tiles->height - top < side ? tiles->height - top : side;
    int width = tiles->width - left < side ? tiles->width - left : side;
    return (Area){(size_t)(top >> shift_y), (size_t)(left >> shift_x), (size_t)((height - 1) >> shift_y) + 1,
                  (size_t)((width - 1) >> shift_x) + 1};
}

static Area whole_plane(const Tiles *tiles, int plane) { return area_in(tiles, plane, 0, 0, LONGEST_SIDE); }
static size_t pairs_of(Area area) { return (area.height * area.width + PAIR - 1) / PAIR; }

size_t tiles_sample_bytes(const Tiles *tiles) {
    bool valid = within(tiles->height, 1, LONGEST_SIDE) && within(tiles->width, 1, LONGEST_SIDE) &&
                 within(tiles->planes, 1, MOST_PLANES) && within(tiles->shift_y, 0, 2) &&
                 within(tiles->shift_x, 0, 2) && within(tiles->sample_bytes, 1, 2) &&
                 (!tiles->is_rgb || (tiles->planes >= 3 && !tiles->shift_y && !tiles->shift_x));
    size_t samples = 0;
    for (int plane = 0; valid && plane < tiles->planes; plane++) {
        Area area = whole_plane(tiles, plane);
        samples += area.height * area.width;
    }
    return samples * (size_t)tiles->sample_bytes;
}

// How many bytes the groups of these widths take. More than any tile has, if a width is over 8.
static size_t packed_bytes(const uint8_t *widths, size_t count) {
    uint32_t total = 0;
    uint8_t too_wide = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t first = widths[i] & 15, second = widths[i] >> 4;
        total += (uint8_t)(first + second);
        too_wide |= (uint8_t)((first + 7) | (second + 7));
    }
    return too_wide & 16 ? SIZE_MAX / 2 : total;
}

// Gives each group 8 bytes, of which byte k has bit k of its 8 values. Returns the end of the groups' bytes.
static const uint8_t *spread_groups(uint8_t *out, const uint8_t *widths, size_t pairs, const uint8_t *bytes) {
    static const uint8_t ONES_AND_ZEROS[16] = {255, 255, 255, 255, 255, 255, 255, 255};
    for (size_t pair = 0; pair < pairs; pair++) {
        size_t both = widths[pair];
        for (int half = 0; half < 2; half++, both >>= 4, out += 8) {
            uint64_t group, mask;
            memcpy(&group, bytes, 8);
            memcpy(&mask, ONES_AND_ZEROS + 8 - (both & 15), 8);
            group &= mask;
            memcpy(out, &group, 8);
            bytes += both & 15;
        }
    }
    return bytes;
}

// `undo_gradient` for samples of 16 bits, whose residuals come as their low bytes and their high ones.
static void undo_deep_gradient(uint8_t *out, size_t stride, const uint8_t *low, const uint8_t *high, Area area) {
    uint16_t row[TILE_SIDE] = {0}, steps[TILE_SIDE];
    for (size_t y = 0; y < area.height; y++, low += area.width, high += area.width) {
        for (size_t x = 0; x < area.width; x++) {
            uint16_t folded = (uint16_t)(low[x] | high[x] << 8);
            steps[x] = (uint16_t)(folded >> 1 ^ -(folded & 1));
        }
        uint16_t sum = 0;
        for (size_t x = 0; x < area.width; x++) row[x] = (uint16_t)(row[x] + (sum = (uint16_t)(sum + steps[x])));
        memcpy(out + y * stride, row, 2 * area.width);
    }
}

// The end of the tile's bytes, or NULL if they are not a tile's.
static const uint8_t *unpack_tile(const Tiles *tiles, int top, int left, const uint8_t *widths, const uint8_t *end,
                                  const RowSteps *steps, uint8_t *samples) {
    size_t sample_bytes = (size_t)tiles->sample_bytes, pairs = 0, size = (size_t)(end - widths);
    for (int plane = 0; plane < tiles->planes; plane++) {
        pairs += pairs_of(area_in(tiles, plane, top, left, TILE_SIDE)) * sample_bytes;
    }
    if (size < pairs || size - pairs < packed_bytes(widths, pairs) + PADDING_BYTES) return NULL;
    const uint8_t *bytes = widths + pairs;
    _Alignas(64) uint8_t residuals[2][TILE_SIDE * TILE_SIDE];
    for (int plane = 0; plane < tiles->planes; plane++) {
        Area area = area_in(tiles, plane, top, left, TILE_SIDE), whole = whole_plane(tiles, plane);
        pairs = pairs_of(area);
        for (size_t byte = 0; byte < sample_bytes; byte++, widths += pairs) {
            bytes = spread_groups(residuals[byte], widths, pairs, bytes);
            steps->transpose_bits(residuals[byte], pairs * PAIR);
        }
        size_t stride = whole.width * sample_bytes;
        uint8_t *out = samples + area.top * stride + area.left * sample_bytes;
        if (sample_bytes == 2) undo_deep_gradient(out, stride, residuals[0], residuals[1], area);
        else steps->undo_gradient(out, (ptrdiff_t)stride, residuals[0], (int)area.height, (int)area.width);
        samples += whole.height * stride;
    }
    return bytes + PADDING_BYTES;
}

static void add_green(uint8_t *restrict color, const uint8_t *restrict green, size_t size, int sample_bytes) {
    if (sample_bytes == 1) {
        for (size_t i = 0; i < size; i++) color[i] = (uint8_t)(color[i] + green[i]);
        return;
    }
    for (size_t i = 0; i < size; i += 2) {
        uint16_t own, added;
        memcpy(&own, color + i, 2);
        memcpy(&added, green + i, 2);
        own = (uint16_t)(own + added);
        memcpy(color + i, &own, 2);
    }
}

bool tiles_unpack(const Tiles *tiles, const uint8_t *data, size_t size, const RowSteps *steps, uint8_t *samples) {
    const uint8_t *end = data + size;
    for (int top = 0; top < tiles->height; top += TILE_SIDE) {
        for (int left = 0; left < tiles->width; left += TILE_SIDE) {
            if (!(data = unpack_tile(tiles, top, left, data, end, steps, samples))) return false;
        }
    }
    if (tiles->is_rgb) {
        size_t plane_bytes = (size_t)tiles->height * (size_t)tiles->width * (size_t)tiles->sample_bytes;
        add_green(samples, samples + plane_bytes, plane_bytes, tiles->sample_bytes);
        add_green(samples + 2 * plane_bytes, samples + plane_bytes, plane_bytes, tiles->sample_bytes);
    }
    return data == end;
}
