// A JPEG is a series of segments: 0xFF, a marker, a length of two bytes that counts itself, and content.
#include <string.h>

#include "jpeg.h"

enum {
    BASELINE = 0xC0,
    EXTENDED = 0xC1,
    PROGRESSIVE = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    SCAN = 0xDA,
    QUANTISERS = 0xDB,
    RESTART_INTERVAL = 0xDD,
    FIRST_METADATA = 0xE0,
    LAST_METADATA = 0xEF,
    ADOBE = 0xEE,
    COMMENT = 0xFE,
    LONGEST_SIDE = 65500,     // libjpeg's
    LARGEST_FILE = 1 << 28,  // the index counts its bits in 32
};

const uint8_t JPEG_ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
                                 41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
                                 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// What the segments so far have said.
typedef struct {
    const uint8_t *frame, *huffman[2][4], *quantisers[4];  // the last from the byte that gives their width
    bool is_progressive, is_not_ycbcr;
} Header;

static int two_bytes(const uint8_t *at) { return at[0] << 8 | at[1]; }

static bool parse_frame(Jpeg *jpeg, const uint8_t *content, size_t size) {
    if (size < 6 || content[0] != 8) return false;
    jpeg->height = two_bytes(content + 1);
    jpeg->width = two_bytes(content + 3);
    jpeg->planes = content[5];
    if (!jpeg->height || !jpeg->width || jpeg->height > LONGEST_SIDE || jpeg->width > LONGEST_SIDE) return false;
    if ((jpeg->planes != 1 && jpeg->planes != 3) || size != 6 + 3 * (size_t)jpeg->planes) return false;
    const uint8_t *luma = content + 6;  // each plane has an id, its sampling, and the number of its quantisers
    if (luma[1] != 0x11 && luma[1] != 0x21 && luma[1] != 0x22) return false;
    if (jpeg->planes == 3) {  // a lone plane is coded block by block, whatever its sampling
        if (luma[0] != 1 || luma[3] != 2 || luma[6] != 3 || luma[4] != 0x11 || luma[7] != 0x11) return false;
        jpeg->shift_x = (luma[1] >> 4) - 1;
        jpeg->shift_y = (luma[1] & 15) - 1;
    }
    jpeg->mcu_rows = ((jpeg->height - 1) >> (3 + jpeg->shift_y)) + 1;
    jpeg->mcu_columns = ((jpeg->width - 1) >> (3 + jpeg->shift_x)) + 1;
    return true;
}

static bool parse_huffman_tables(Header *header, const uint8_t *content, size_t size) {
    while (size) {
        if (size < 17 || content[0] & ~0x13) return false;
        size_t symbols = 0;
        for (int length = 1; length <= 16; length++) symbols += content[length];
        if (symbols > 256 || size < 17 + symbols) return false;
        header->huffman[content[0] >> 4][content[0] & 3] = content + 1;
        content += 17 + symbols;
        size -= 17 + symbols;
    }
    return true;
}

static bool parse_quantisers(Header *header, const uint8_t *content, size_t size) {
    while (size) {
        size_t table_bytes = content[0] >> 4 ? 129 : 65;
        if (content[0] & ~0x13 || size < table_bytes) return false;
        header->quantisers[content[0] & 3] = content;
        content += table_bytes;
        size -= table_bytes;
    }
    return true;
}

static bool take_quantisers(int16_t out[64], const uint8_t *table) {
    for (int i = 0; i < 64; i++) {
        int value = table[0] >> 4 ? two_bytes(table + 1 + 2 * i) : table[1 + i];
        if (value == 0 || value > INT16_MAX) return false;
        out[JPEG_ZIGZAG[i]] = (int16_t)value;
    }
    return true;
}

// Whether the scan has all planes in order, and all coefficients, and its tables are there.
static bool parse_scan(Jpeg *jpeg, const Header *header, const uint8_t *content, size_t size) {
    size_t planes = (size_t)jpeg->planes;
    if (size != 4 + 2 * planes || memcmp(content + 1 + 2 * planes, "\0\x3f\0", 3)) return false;
    for (size_t plane = 0; plane < planes; plane++) {
        const uint8_t *in_frame = header->frame + 6 + 3 * plane, *in_scan = content + 1 + 2 * plane;
        if (in_scan[0] != in_frame[0] || in_scan[1] & ~0x33 || in_frame[2] > 3) return false;
        const uint8_t *quantisers = header->quantisers[in_frame[2]];
        jpeg->huffman[plane][0] = header->huffman[0][in_scan[1] >> 4];
        jpeg->huffman[plane][1] = header->huffman[1][in_scan[1] & 3];
        if (!jpeg->huffman[plane][0] || !jpeg->huffman[plane][1] || !quantisers) return false;
        if (!take_quantisers(jpeg->quantisers[plane], quantisers)) return false;
    }
    return true;
}

static bool parse_segment(Jpeg *jpeg, Header *header, int marker, const uint8_t *content, size_t size) {
    switch (marker) {
        case BASELINE:
        case EXTENDED:
        case PROGRESSIVE:
            if (header->frame) return false;
            header->frame = content;
            header->is_progressive = marker == PROGRESSIVE;
            return parse_frame(jpeg, content, size);
        case HUFFMAN_TABLES: return parse_huffman_tables(header, content, size);
        case QUANTISERS: return parse_quantisers(header, content, size);
        case RESTART_INTERVAL:
            if (size == 2) jpeg->restart_interval = two_bytes(content);
            return size == 2;
        case ADOBE:
            header->is_not_ycbcr |= size < 12 || content[11] != 1;
            return true;
        default: return marker == COMMENT || (marker >= FIRST_METADATA && marker <= LAST_METADATA);
    }
}

bool jpeg_parse(Jpeg *jpeg, const uint8_t *file, size_t size) {
    *jpeg = (Jpeg){.file = file, .end = file + size};
    Header header = {0};
    if (size < 2 || two_bytes(file) != 0xFFD8) return false;
    for (const uint8_t *at = file + 2; jpeg->end - at >= 4 && at[0] == 0xFF;) {
        int marker = at[1], length = two_bytes(at + 2);
        if (length < 2 || length > jpeg->end - at - 2) return false;
        const uint8_t *content = at + 4;
        size_t content_bytes = (size_t)length - 2;
        at = content + content_bytes;
        if (marker == SCAN) {
            if (!header.frame || !content_bytes || (header.is_not_ycbcr && jpeg->planes == 3)) return false;
            if (header.is_progressive) return true;
            if (content[0] != jpeg->planes) return false;  // it has a scan for each plane
            jpeg->scan = at;
            jpeg->is_indexable = size < LARGEST_FILE && parse_scan(jpeg, &header, content, content_bytes);
            return true;
        }
        if (content_bytes >= 12 && !memcmp(content, "ICC_PROFILE", 12)) jpeg->profile_end = (size_t)(at - file);
        if (!parse_segment(jpeg, &header, marker, content, content_bytes)) return false;
    }
    return false;
}
