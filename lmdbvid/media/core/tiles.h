// Unpacks frames of the lossless codec, which docs/format.md specifies. tiles/codec.py does the same in numpy.
#pragma once

#include <stdbool.h>

#include "rows.h"

enum { TILE_SIDE = 128 };

// Some whole tiles of a frame, which form a rectangle.
typedef struct {
    int height, width;     // of the rectangle, in pixels
    int planes;
    int shift_y, shift_x;  // of planes 1 and 2
    int sample_bytes;      // 1 or 2
    int is_rgb;            // whether planes 0 and 2 are stored less plane 1
} Tiles;

// Of all planes, one after the other and without padding. 0 if the numbers make no sense.
size_t tiles_sample_bytes(const Tiles *tiles);

// `data` has the tiles row by row, and may be anything. False unless it is exactly these tiles.
bool tiles_unpack(const Tiles *tiles, const uint8_t *data, size_t size, const RowSteps *steps, uint8_t *samples);
