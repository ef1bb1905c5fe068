// Paints seeded random cases with the processor's vector code and with the portable code, and compares them.
//
// It needs no Python, so it runs under an emulator. It prints the vector code's name, how many cases it
// painted, and a checksum of their pixels. Usage: paint_cases COUNT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "painter.h"

static uint64_t random_state = 1;

static int between(int low, int high) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return low + (int)((random_state >> 33) % (uint64_t)(high - low + 1));
}

// Bytes that start or end at a page which may not be touched.
typedef struct {
    uint8_t *bytes, *mapping;
    size_t mapped_bytes;
} Guarded;

static Guarded guarded(size_t size, bool at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
    uint8_t *mapping = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping + page, inner, PROT_READ | PROT_WRITE)) abort();
    return (Guarded){mapping + page + (at_end ? inner - size : 0), mapping, inner + 2 * page};
}

static void release(Guarded buffer) { munmap(buffer.mapping, buffer.mapped_bytes); }

// A part of an axis of `side` pixels. Half of the time it is all of it, which reaches both guard pages.
static void choose_part(int side, int *start, int *length) {
    bool whole = between(0, 1);
    *start = whole ? 0 : between(0, side - 1);
    *length = whole ? side : between(1, side - *start);
}

// One call to `between` for each statement, since compilers differ in the order of those within one.
static void choose_case(Layout *layout, View *view) {
    bool resizes = between(0, 3);
    *layout = (Layout){.planes = 3, .shift_y = 1, .shift_x = 1, .bits = 8};
    layout->model = between(YUV, RGB);
    layout->height = 2 * between(1, 20);
    layout->width = 2 * between(1, 8 << between(0, 6));
    if (resizes) {
        layout->height -= between(0, 1);
        layout->width -= between(0, 1);
        layout->planes = between(0, 7) ? 3 : 1;
        layout->shift_y = between(0, 2);
        layout->shift_x = between(0, 2);
        layout->bits = between(0, 3) ? 8 : between(9, 16);
    }
    if (layout->model == JPEG_YUV && !resizes) {
        layout->shift_x = between(0, 1);
        layout->shift_y = between(0, layout->shift_x);
    } else if (layout->model == RGB) {
        layout->planes = 3;
        layout->shift_y = layout->shift_x = 0;
    }
    choose_part(layout->height, &view->top, &view->height);
    choose_part(layout->width, &view->left, &view->width);
    view->out_height = resizes ? between(1, 12) : view->height;
    view->out_width = resizes ? between(1, 8 << between(0, 5)) : view->width;
    view->orientation = between(0, 7);
    view->kernel = between(BILINEAR, LANCZOS);
}

// Noise, or black and white alone, which takes every sum to its limits.
static Guarded make_plane(const Layout *layout, int plane, bool at_end, ptrdiff_t *stride) {
    int sample_bytes = layout->bits > 8 ? 2 : 1, rows = ((layout->height - 1) >> (plane ? layout->shift_y : 0)) + 1;
    int row_bytes = (((layout->width - 1) >> (plane ? layout->shift_x : 0)) + 1) * sample_bytes;
    *stride = row_bytes + between(0, 3) * sample_bytes;
    size_t size = (size_t)((rows - 1) * *stride + row_bytes);
    Guarded buffer = guarded(size, at_end);
    bool extreme = between(0, 1);
    for (size_t i = 0; i < size; i++) buffer.bytes[i] = (uint8_t)(extreme ? 255 * between(0, 1) : between(0, 255));
    return buffer;
}

static void add_to(uint64_t *checksum, const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) *checksum = (*checksum ^ bytes[i]) * 1099511628211u;
}

// Whether both versions give the same pixels, which are added to the checksum.
static bool paints_alike(const Layout *layout, const View *view, const RowSteps *vector, uint64_t *checksum) {
    static const int MATRICES[] = {1, 2, 4, 5, 6, 7, 9};
    bool at_end = between(0, 1);
    Picture picture = {.matrix = MATRICES[between(0, 6)]};
    picture.interlaced = layout->height % 4 == 0 && between(0, 1);
    Guarded planes[3], outs[2];
    for (int plane = 0; plane < layout->planes; plane++) {
        planes[plane] = make_plane(layout, plane, at_end, &picture.strides[plane]);
        picture.planes[plane] = planes[plane].bytes;
    }
    size_t size = 3 * (size_t)view->out_height * (size_t)view->out_width;
    for (int version = 0; version < 2; version++) {
        Painter *painter = painter_new(layout, view, version ? vector : &PORTABLE_ROWS);
        outs[version] = guarded(size, at_end);
        memset(outs[version].bytes, version, size);  // so that a byte which neither writes differs
        if (!painter || !paint(painter, &picture, outs[version].bytes)) abort();
        painter_free(painter);
    }
    bool alike = memcmp(outs[0].bytes, outs[1].bytes, size) == 0;
    add_to(checksum, outs[1].bytes, size);
    for (int plane = 0; plane < layout->planes; plane++) release(planes[plane]);
    for (int version = 0; version < 2; version++) release(outs[version]);
    return alike;
}

// The same for the steps of decoding: a JPEG's blocks, and a tile's bits and gradient.
static bool decodes_alike(const RowSteps *vector, uint64_t *checksum) {
    int count = between(1, 5), height = between(1, 9), width = between(1, 128);
    int16_t blocks[5 * 64] = {0}, quantisers[64];
    for (int i = 0; i < 64; i++) quantisers[i] = (int16_t)between(1, 3);
    for (int i = 0; i < 4 * count; i++) {  // within what an index allows
        int place = i / 4 * 64 + between(0, 63);
        blocks[place] = (int16_t)between(-340, 340);
    }
    size_t sizes[] = {64 * (size_t)count, (size_t)(height * width), 16 * (size_t)height};
    uint8_t noise[9 * 128], results[2][64 * 5 + 9 * 128 + 16 * 9] = {0};
    for (size_t i = 0; i < sizeof noise; i++) noise[i] = (uint8_t)between(0, 255);
    for (int version = 0; version < 2; version++) {
        const RowSteps *steps = version ? vector : &PORTABLE_ROWS;
        Guarded outs[] = {guarded(sizes[0], true), guarded(sizes[1], true), guarded(sizes[2], true)};
        steps->inverse_dct(outs[0].bytes, 8 * count, &(BlockRow){blocks, 64, 8, count}, quantisers);
        steps->undo_gradient(outs[1].bytes, width, noise, height, width);
        steps->transpose_bits(memcpy(outs[2].bytes, noise, sizes[2]), sizes[2]);
        for (size_t i = 0, offset = 0; i < 3; offset += sizes[i++]) {
            memcpy(results[version] + offset, outs[i].bytes, sizes[i]);
            release(outs[i]);
        }
    }
    add_to(checksum, results[1], sizeof results[1]);
    return memcmp(results[0], results[1], sizeof results[0]) == 0;
}

int main(int argc, char **argv) {
    const RowSteps *vector = avx2_rows() ? avx2_rows() : neon_rows() ? neon_rows() : &PORTABLE_ROWS;
    int count = argc == 2 ? atoi(argv[1]) : 0, painted = 0;
    uint64_t checksum = 0;
    for (int number = 0; number < count; number++) {
        if (!decodes_alike(vector, &checksum)) {
            fprintf(stderr, "case %d: %s decodes otherwise than the portable code\n", number, vector->name);
            return 1;
        }
        Layout layout;
        View view = {0};
        choose_case(&layout, &view);
        if (!painter_supports(&layout, &view)) continue;
        painted++;
        if (!paints_alike(&layout, &view, vector, &checksum)) {
            fprintf(stderr, "case %d: %s differs from the portable code, for %dx%d pixels to %dx%d\n", number,
                    vector->name, view.width, view.height, view.out_width, view.out_height);
            return 1;
        }
    }
    printf("%s %d %016llx\n", vector->name, painted, (unsigned long long)checksum);
    return 0;
}
