// Decodes a JPEG that has no index to YUV planes, with the libjpeg that Pillow has loaded. Pillow itself gives only
// interleaved pixels.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *samples;
    size_t stride, rows;
} Plane;

bool libjpeg_link(const char *library_path);

// For three components whose chroma has one block in each MCU. It stops when the planes are full.
// False if libjpeg finds anything wrong with the file, even what it only warns of.
bool libjpeg_decode(const uint8_t *file, size_t size, const Plane planes[3]);
