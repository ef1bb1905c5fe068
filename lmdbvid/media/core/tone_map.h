// Looking colours up in a table, as pixels/tone_map.py defines it.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TONE_STEP_BITS = 3, TONE_SIDE = (256 >> TONE_STEP_BITS) + 1, TONE_NODES = TONE_SIDE * TONE_SIDE * TONE_SIDE };

// In place. A node is red, green, blue and 0 in 16 bits each, so that one product weighs all three.
void tone_map(const uint64_t nodes[TONE_NODES], uint8_t *rgb, size_t num_pixels);
