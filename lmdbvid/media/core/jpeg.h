// Decodes only the rows and the blocks of a JPEG that a crop needs. docs/format.md specifies the index.
//
// A JPEG's pixels are coded in MCUs of one or a few blocks of 8x8, row by row. Nothing in the file says where an MCU
// begins, and its DC values count from those before it. The index has both, for every few MCUs of each row.
//
// Files and indexes may hold anything: every function here refuses, or gives some pixels, within its buffers.
#pragma once

#include <stdbool.h>

#include "rows.h"

typedef struct {
    int height, width;
    int planes;            // 3 for YCbCr, or 1 for grey
    int shift_y, shift_x;  // an MCU is (8 << shift) pixels high or wide, and has one block of each chroma plane
    int mcu_rows, mcu_columns;
    size_t profile_end;  // in the file, of the last segment of its colour profile; 0 if it has none
    bool is_indexable;  // it has one scan, of Huffman codes whose tables it brings along
    // Only if it is:
    int restart_interval;       // in MCUs, or 0
    const uint8_t *scan, *end;  // its coded pixels, and the end of the file
    const uint8_t *huffman[3][2];  // by plane, for DC and for AC: 16 counts, and then the symbols
    int16_t quantisers[3][64];     // row by row
    const uint8_t *file;
} Jpeg;

// False unless it is grey or YCbCr of 8 bits, sampled as 4:4:4, 4:2:2 or 4:2:0, and baseline or progressive.
bool jpeg_parse(Jpeg *jpeg, const uint8_t *file, size_t size);

size_t jpeg_index_bytes(const Jpeg *jpeg);

// Goes through all of the scan. False unless it is whole, and libjpeg is sure to make the same samples of it.
bool jpeg_make_index(const Jpeg *jpeg, uint8_t *index);

// Whole MCUs.
typedef struct {
    int top, left, rows, columns;
} McuBox;

// The samples of a box, plane after plane, without padding.
size_t jpeg_plane_bytes(const Jpeg *jpeg, McuBox box, int plane);

// False if the index does not fit the file, or if memory has run out.
bool jpeg_decode(const Jpeg *jpeg, const uint8_t *index, size_t index_bytes, McuBox box, const RowSteps *steps,
                 uint8_t *samples);

// Where each coefficient of the file's order lies in its block.
extern const uint8_t JPEG_ZIGZAG[64];
