#include "jpeg.h"

#include <stdlib.h>

#include "huffman.h"

enum {
    MOST_BLOCKS = 6,  // in an MCU
    BLOCK_BYTES = 64 * LONGEST_TOKEN_BITS / 8,  // the most that one can take
    HEADER_BYTES = 2,
    POINT_BYTES = 10,
    BYTES_PER_POINT = 640,  // of the file, about: so the index adds 1.6%
    FIRST_RESTART = 0xD0,
    END_OF_IMAGE = 0xD9,
    LANES = 3,
};

// libjpeg's vector code transforms a block in 16 bits, which overflow if the length of its coefficients, as a
// vector, is greater. That of 8-bit samples is at most 1024, and rounding at most doubles it.
static const uint64_t MOST_ENERGY = 2047 * 2047;

// The start of an MCU.
typedef struct {
    uint32_t bit;   // in the file
    int16_t dc[3];  // by plane, the value that its first block counts from
} Point;

static Point point_at(const uint8_t *index, int number) {
    const uint8_t *bytes = index + HEADER_BYTES + (size_t)number * POINT_BYTES;
    Point point = {0};
    for (int i = 0; i < 4; i++) point.bit |= (uint32_t)bytes[i] << 8 * i;
    for (int plane = 0; plane < 3; plane++) {
        point.dc[plane] = (int16_t)(bytes[4 + 2 * plane] | bytes[5 + 2 * plane] << 8);
    }
    return point;
}

static uint8_t *put(uint8_t *out, uint32_t value, int bytes) {
    for (int i = 0; i < bytes; i++) *out++ = (uint8_t)(value >> 8 * i);
    return out;
}

static uint8_t *put_point(uint8_t *out, Point point) {
    out = put(out, point.bit, 4);
    for (int plane = 0; plane < 3; plane++) out = put(out, (uint16_t)point.dc[plane], 2);
    return out;
}

static int points_per_row(const Jpeg *jpeg, int spacing) { return (jpeg->mcu_columns + spacing - 1) / spacing; }

static size_t bytes_with_spacing(const Jpeg *jpeg, int spacing) {
    return HEADER_BYTES + POINT_BYTES * ((size_t)jpeg->mcu_rows * (size_t)points_per_row(jpeg, spacing) + 1);
}

// How many MCUs lie between two points.
static int spacing_for(const Jpeg *jpeg) {
    int64_t spacing = (int64_t)jpeg->mcu_rows * jpeg->mcu_columns * BYTES_PER_POINT / (jpeg->end - jpeg->scan + 1) + 1;
    return spacing < jpeg->mcu_columns ? (int)spacing : jpeg->mcu_columns;
}

size_t jpeg_index_bytes(const Jpeg *jpeg) { return bytes_with_spacing(jpeg, spacing_for(jpeg)); }

// The blocks of an MCU: those of luma row by row, and then one of each chroma plane.
typedef struct {
    int count, planes[MOST_BLOCKS];
    Huffman *dc[MOST_BLOCKS], *ac[MOST_BLOCKS];
    Huffman tables[3][2];
    int num_tables;
} Blocks;

// NULL for bad tables, or if memory has run out.
static Blocks *new_blocks(const Jpeg *jpeg) {
    Blocks *blocks = malloc(sizeof *blocks);
    if (!blocks) return NULL;
    blocks->count = blocks->num_tables = 0;
    for (int plane = 0; plane < jpeg->planes; plane++) {
        const uint8_t *const *own = jpeg->huffman[plane];
        if (plane == 0 || memcmp(own, jpeg->huffman[plane - 1], sizeof jpeg->huffman[0])) {
            Huffman *pair = blocks->tables[blocks->num_tables++];
            if (!huffman_prepare(&pair[0], own[0], true) || !huffman_prepare(&pair[1], own[1], false)) {
                free(blocks);
                return NULL;
            }
        }
        for (int i = 0; i < (plane ? 1 : 1 << (jpeg->shift_y + jpeg->shift_x)); i++, blocks->count++) {
            blocks->planes[blocks->count] = plane;
            blocks->dc[blocks->count] = &blocks->tables[blocks->num_tables - 1][0];
            blocks->ac[blocks->count] = &blocks->tables[blocks->num_tables - 1][1];
        }
    }
    return blocks;
}

// Among coded pixels, a zero follows each 0xFF that begins no marker. This copies without those zeros, up to the
// next marker or to `end`, where it leaves `from`. It returns the end of the copy.
static uint8_t *unstuff(uint8_t *out, const uint8_t **from, const uint8_t *end) {
    while (*from < end) {
        const uint8_t *found = memchr(*from, 0xFF, (size_t)(end - *from));
        size_t count = (size_t)((found ? found : end) - *from);
        memcpy(out, *from, count);
        out += count;
        *from += count;
        if (!found || (end - found > 1 && found[1])) break;
        *out++ = 0xFF;
        *from += end - found > 1 ? 2 : 1;
    }
    return out;
}

// The coded pixels between two markers, on their way into the index.
typedef struct {
    uint8_t *bytes;  // unstuffed
    size_t bit, num_bits;
    const uint8_t *marker;   // that ends them
    const uint8_t *in_file;  // where `bytes[counted]` lies
    size_t counted;
    int dc[3];
} Interval;

static void begin_interval(Interval *interval, const Jpeg *jpeg, const uint8_t *start) {
    *interval = (Interval){.bytes = interval->bytes, .marker = start, .in_file = start};
    uint8_t *end = unstuff(interval->bytes, &interval->marker, jpeg->end);
    memset(end, 0, BLOCK_BYTES + 8);
    interval->num_bits = 8 * (size_t)(end - interval->bytes);
}

static bool ends_with(const Interval *interval, const Jpeg *jpeg, int marker) {
    return interval->num_bits - interval->bit < 8 && jpeg->end - interval->marker >= 2 && interval->marker[1] == marker;
}

static Point point_of(Interval *interval, const Jpeg *jpeg) {
    size_t count = interval->bit / 8 - interval->counted, stuffed = 0;
    for (size_t i = 0; i < count; i++) stuffed += interval->bytes[interval->counted + i] == 0xFF;
    interval->counted += count;
    interval->in_file += count + stuffed;
    Point point = {.bit = (uint32_t)(8 * (size_t)(interval->in_file - jpeg->file) + interval->bit % 8)};
    for (int plane = 0; plane < 3; plane++) point.dc[plane] = (int16_t)interval->dc[plane];
    return point;
}

static inline uint64_t squared(int64_t value) { return (uint64_t)(value * value); }

// False if it runs past the interval, or its values are beyond those of any picture.
static bool pass_block(Interval *interval, const Jpeg *jpeg, const Blocks *blocks, int block) {
    const int16_t *quantisers = jpeg->quantisers[blocks->planes[block]];
    int *dc = &interval->dc[blocks->planes[block]];
    Huffman *ac = blocks->ac[block];
    Token token = huffman_token(blocks->dc[block], peek_bits(interval->bytes, interval->bit));
    size_t bit = interval->bit + token_bits(token);
    *dc += token_value(token);
    uint64_t energy = squared(*dc * quantisers[0]);
    for (unsigned last = 0; last < 63;) {
        uint64_t bits = peek_bits(interval->bytes, bit);
        for (int turn = 0; turn < 2 && last < 63; turn++, bits <<= token_bits(token)) {
            token = huffman_token(ac, bits);
            bit += token_bits(token);
            last += token_coefficients(token);
            energy += squared(token_value(token) * quantisers[JPEG_ZIGZAG[last < 63 ? last : 63]]);
        }
    }
    interval->bit = bit;
    return bit <= interval->num_bits && energy <= MOST_ENERGY;
}

static bool index_scan(const Jpeg *jpeg, const Blocks *blocks, Interval *interval, uint8_t *index) {
    int spacing = spacing_for(jpeg), restarts = 0, since_restart = 0;
    index = put(index, (uint32_t)spacing, HEADER_BYTES);
    begin_interval(interval, jpeg, jpeg->scan);
    for (int row = 0; row < jpeg->mcu_rows; row++) {
        for (int column = 0; column < jpeg->mcu_columns; column++, since_restart++) {
            if (jpeg->restart_interval && since_restart == jpeg->restart_interval) {
                if (!ends_with(interval, jpeg, FIRST_RESTART + restarts++ % 8)) return false;
                begin_interval(interval, jpeg, interval->marker + 2);
                since_restart = 0;
            }
            if (column % spacing == 0) index = put_point(index, point_of(interval, jpeg));
            for (int block = 0; block < blocks->count; block++) {
                if (!pass_block(interval, jpeg, blocks, block)) return false;
            }
        }
    }
    if (!ends_with(interval, jpeg, END_OF_IMAGE)) return false;
    put_point(index, point_of(interval, jpeg));
    for (int i = 0; i < blocks->num_tables; i++) {
        if (blocks->tables[i][0].met_bad_code || blocks->tables[i][1].met_bad_code) return false;
    }
    return true;
}

bool jpeg_make_index(const Jpeg *jpeg, uint8_t *index) {
    if (!jpeg->is_indexable) return false;
    Blocks *blocks = new_blocks(jpeg);
    Interval interval = {.bytes = malloc((size_t)(jpeg->end - jpeg->scan) + BLOCK_BYTES + 8)};
    bool is_whole = blocks && interval.bytes && index_scan(jpeg, blocks, &interval, index);
    free(blocks);
    free(interval.bytes);
    return is_whole;
}

size_t jpeg_plane_bytes(const Jpeg *jpeg, McuBox box, int plane) {
    return (size_t)box.rows * (size_t)box.columns * 64 << (plane ? 0 : jpeg->shift_y + jpeg->shift_x);
}

// A token cannot be looked up before the one ahead of it, which leaves most of a processor idle. So several rows
// are decoded in step, each in a lane, and without a branch that depends on their bits.
typedef struct {
    size_t bit;    // in the decoding's `bytes`
    size_t place;  // of the next coefficient, in the decoding's `coefficients`
    Huffman *table;
} Cursor;

typedef struct {
    Cursor cursor;
    size_t stop;  // the place of the next restart marker, or else `end`
    size_t first, end;
    int row;
} Lane;

// The tables that may follow a token of a block.
typedef struct {
    Huffman *ac, *next_dc;
} Following;

typedef struct {
    const Jpeg *jpeg;
    const uint8_t *index;
    McuBox box;
    const RowSteps *steps;
    uint8_t *planes[3];
    Blocks *blocks;
    int spacing, first_column;  // the latter is that of the point at or before the box
    size_t lane_blocks, lane_bytes;  // each lane has this much of the three below
    int16_t *coefficients;
    Following *following;
    uint8_t *bytes;
} Decoding;

static inline __attribute__((always_inline)) Token take_token(Cursor *cursor, uint64_t bits, int16_t *coefficients,
                                                              const Following *following) {
    Token token = huffman_token(cursor->table, bits);
    const Following *tables = &following[cursor->place / 64];
    // At the end of a block, this writes a zero as its last coefficient.
    size_t block_last = cursor->place | 63, last = cursor->place + token_coefficients(token) - 1;
    size_t ends_block = last >= block_last;
    last = last < block_last ? last : block_last;
    coefficients[block_last - 63 + JPEG_ZIGZAG[last % 64]] = token_value(token);
    cursor->table = ((Huffman *const *)tables)[ends_block];
    cursor->place = last + 1;
    cursor->bit += token_bits(token);
    return token;
}

// Until one of them is at its stop.
static inline __attribute__((always_inline)) void run_lanes(const Decoding *decoding, Lane *lanes, int count) {
    const uint8_t *bytes = decoding->bytes;
    int16_t *coefficients = decoding->coefficients;
    const Following *following = decoding->following;
    Cursor cursors[LANES];
    for (int i = 0; i < count; i++) cursors[i] = lanes[i].cursor;
    for (;;) {
        uint64_t bits[LANES];  // enough for two tokens
        for (int i = 0; i < count; i++) bits[i] = peek_bits(bytes, cursors[i].bit);
#pragma GCC unroll 2
        for (int turn = 0; turn < 2; turn++) {
#pragma GCC unroll 4
            for (int i = 0; i < count; i++) {
                if (cursors[i].place == lanes[i].stop) goto stopped;
                bits[i] <<= token_bits(take_token(&cursors[i], bits[i], coefficients, following));
            }
        }
    }
stopped:
    for (int i = 0; i < count; i++) lanes[i].cursor = cursors[i];
}

// The place of the first restart marker after the lane's own, or else its end.
static size_t next_stop(const Decoding *decoding, const Lane *lane) {
    size_t interval = (size_t)decoding->jpeg->restart_interval, mcu_places = 64 * (size_t)decoding->blocks->count;
    if (!interval) return lane->end;
    size_t mcu = (size_t)(lane->row * decoding->jpeg->mcu_columns + decoding->first_column);
    mcu += (lane->cursor.place - lane->first) / mcu_places;
    size_t stop = lane->cursor.place + (interval - mcu % interval) * mcu_places;
    return stop < lane->end ? stop : lane->end;
}

static int first_point(const Decoding *decoding, int row) {
    return row * points_per_row(decoding->jpeg, decoding->spacing) + decoding->first_column / decoding->spacing;
}

static bool begin_row(const Decoding *decoding, Lane *lane, size_t number, int row) {
    const Jpeg *jpeg = decoding->jpeg;
    int columns = decoding->box.left + decoding->box.columns - decoding->first_column;
    int first = first_point(decoding, row);
    uint32_t start = point_at(decoding->index, first).bit;
    uint32_t stop = point_at(decoding->index, first + (columns - 1) / decoding->spacing + 1).bit;
    if (start > stop || stop / 8 >= (size_t)(jpeg->end - jpeg->file)) return false;
    size_t count = stop / 8 + 1 - start / 8;
    // The next point may lie further than the lane can read. Stuffing and markers are at most half of the bytes.
    if (count > decoding->lane_bytes) count = decoding->lane_bytes;
    uint8_t *out = decoding->bytes + number * decoding->lane_bytes;
    for (const uint8_t *from = jpeg->file + start / 8, *end = from + count;; from += 2) {  // over each marker
        out = unstuff(out, &from, end);
        if (from == end) break;
    }
    *lane = (Lane){.first = number * decoding->lane_blocks * 64, .row = row};
    lane->end = lane->first + decoding->lane_blocks * 64;
    lane->cursor = (Cursor){8 * number * decoding->lane_bytes + start % 8, lane->first, decoding->blocks->dc[0]};
    lane->stop = next_stop(decoding, lane);
    memset(decoding->coefficients + lane->first, 0, (lane->end - lane->first) * sizeof(int16_t));
    return true;
}

static void finish_row(const Decoding *decoding, const Lane *lane) {
    const Jpeg *jpeg = decoding->jpeg;
    const Blocks *blocks = decoding->blocks;
    McuBox box = decoding->box;
    Point point = point_at(decoding->index, first_point(decoding, lane->row));
    int16_t *block = decoding->coefficients + lane->first;
    for (int column = decoding->first_column; column < box.left + box.columns; column++) {
        if (jpeg->restart_interval && (lane->row * jpeg->mcu_columns + column) % jpeg->restart_interval == 0) {
            point = (Point){0};
        }
        for (int i = 0; i < blocks->count; i++, block += 64) {
            *block = point.dc[blocks->planes[i]] = (int16_t)(point.dc[blocks->planes[i]] + *block);
        }
    }
    block -= (ptrdiff_t)box.columns * blocks->count * 64;
    for (int i = 0; i < blocks->count; i++, block += 64) {
        int plane = blocks->planes[i], shift_y = plane ? 0 : jpeg->shift_y, shift_x = plane ? 0 : jpeg->shift_x;
        int down = ((lane->row - box.top) << shift_y) + (plane ? 0 : i >> shift_x), across = i & ((1 << shift_x) - 1);
        ptrdiff_t stride = 8 * box.columns << shift_x;
        BlockRow row = {block, 64 * blocks->count, 8 << shift_x, box.columns};
        decoding->steps->inverse_dct(decoding->planes[plane] + 8 * (down * stride + across), stride, &row,
                                     jpeg->quantisers[plane]);
    }
}

// Of a lane that is at its stop. False if that is its end.
static bool pass_restart(const Decoding *decoding, Lane *lane) {
    if (lane->stop == lane->end) return false;
    lane->cursor.bit = (lane->cursor.bit + 7) / 8 * 8;
    lane->stop = next_stop(decoding, lane);
    return true;
}

static bool decode_rows(const Decoding *decoding) {
    Lane lanes[LANES] = {0};  // each is empty while it has no row
    int row = decoding->box.top, stop_row = row + decoding->box.rows;
    for (bool all_have_rows = true; all_have_rows;) {
        for (size_t i = 0; i < LANES; i++) {
            Lane *lane = &lanes[i];
            if (lane->cursor.place != lane->stop || pass_restart(decoding, lane)) continue;
            if (lane->end) finish_row(decoding, lane);
            *lane = (Lane){0};
            if (row == stop_row) all_have_rows = false;
            else if (!begin_row(decoding, lane, i, row++)) return false;
        }
        if (all_have_rows) run_lanes(decoding, lanes, LANES);
    }
    for (Lane *lane = lanes; lane < lanes + LANES; lane++) {
        if (!lane->end) continue;
        do run_lanes(decoding, lane, 1);
        while (pass_restart(decoding, lane));
        finish_row(decoding, lane);
    }
    return true;
}

bool jpeg_decode(const Jpeg *jpeg, const uint8_t *index, size_t index_bytes, McuBox box, const RowSteps *steps,
                 uint8_t *samples) {
    if (!jpeg->is_indexable || index_bytes < HEADER_BYTES) return false;
    Decoding d = {.jpeg = jpeg, .index = index, .box = box, .steps = steps, .spacing = index[0] | index[1] << 8};
    if (!d.spacing || index_bytes != bytes_with_spacing(jpeg, d.spacing) || !(d.blocks = new_blocks(jpeg))) {
        return false;
    }
    for (int plane = 0; plane < jpeg->planes; samples += jpeg_plane_bytes(jpeg, box, plane++)) {
        d.planes[plane] = samples;
    }
    d.first_column = box.left - box.left % d.spacing;
    d.lane_blocks = (size_t)((box.left + box.columns - d.first_column) * d.blocks->count);
    // Whatever its bits say, a lane cannot read further than this, with a restart marker after every block.
    d.lane_bytes = 2 * d.lane_blocks * (BLOCK_BYTES + 2) + 16;
    d.coefficients = malloc(LANES * d.lane_blocks * 64 * sizeof(int16_t));
    d.following = malloc(LANES * d.lane_blocks * sizeof(Following));
    d.bytes = calloc(LANES, d.lane_bytes);
    bool decoded = false;
    if (d.coefficients && d.following && d.bytes) {
        for (Following *mcu = d.following; mcu < d.following + LANES * d.lane_blocks; mcu += d.blocks->count) {
            for (int i = 0; i < d.blocks->count; i++) {
                mcu[i] = (Following){d.blocks->ac[i], d.blocks->dc[i + 1 < d.blocks->count ? i + 1 : 0]};
            }
        }
        decoded = decode_rows(&d);
    }
    free(d.blocks);
    free(d.coefficients);
    free(d.following);
    free(d.bytes);
    return decoded;
}
