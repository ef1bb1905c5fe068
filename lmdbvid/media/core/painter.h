// One pass from the planes of a decoded frame to RGB: crop, resize, turn and convert.
#pragma once

#include "filters.h"

enum { FLIP_X = 1, FLIP_Y = 2, TRANSPOSE = 4 };  // as in orientation.py

typedef enum {
    YUV,  // in the range that each picture says
    FULL_RANGE_YUV,
    JPEG_YUV,  // the same, but without resizing its chroma is interpolated, and rounded as by libjpeg
    RGB,
} Model;

typedef struct {
    int height, width;     // of the frames
    int planes;            // 3, or 1 for grey
    int shift_y, shift_x;  // chroma has a sample for every (1 << shift) pixels
    int bits;              // above 8, a sample is 16 bits wide
    int model;
} Layout;

// What a plane has for so many pixels, down and across.
static inline ptrdiff_t plane_rows(const Layout *layout, int plane, int height) {
    return ((height - 1) >> (plane ? layout->shift_y : 0)) + 1;
}

static inline ptrdiff_t plane_row_bytes(const Layout *layout, int plane, int width) {
    return (ptrdiff_t)(((width - 1) >> (plane ? layout->shift_x : 0)) + 1) * (layout->bits > 8 ? 2 : 1);
}

// All is as the frames are stored, and `orientation` is applied last.
typedef struct {
    int top, left, height, width;
    int out_height, out_width;
    int orientation, kernel;
} View;

typedef struct {
    int top, left, height, width;
} Box;

typedef struct {
    const uint8_t *planes[3];
    ptrdiff_t strides[3];
    int top, left;                  // the pixel that the planes begin with: multiples of 4
    int matrix, range, interlaced;  // by FFmpeg's numbers
} Picture;

// It has scratch lines of its own, so it serves one thread at a time.
typedef struct Painter Painter;

// Without resizing, the only video that it takes is 8-bit 4:2:0, since only there is FFmpeg's rounding matched.
bool painter_supports(const Layout *layout, const View *view);

// For what `painter_supports`. NULL if memory has run out.
Painter *painter_new(const Layout *layout, const View *view, const RowSteps *steps);
void painter_free(Painter *painter);

const Layout *painter_layout(const Painter *painter);
size_t painter_out_bytes(const Painter *painter);

// The pixels whose samples it may read.
Box painter_source(const Painter *painter);

// False, with nothing written, for a colour matrix or a kind of interlacing that it does not know, or if
// memory has run out.
bool paint(Painter *painter, const Picture *picture, uint8_t *out);
