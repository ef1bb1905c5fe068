#include "painter.h"

#include <stdlib.h>
#include <string.h>

enum { FULL_RANGE = 2, LONGEST_SIDE = 1 << 20 };

// How the luma plane, or either chroma plane, is resized.
typedef struct {
    int top, left, width;  // the samples that the box touches
    Filter *row_filters, *column_filters;
    Step *column_steps;
    Columns columns;
} PlaneResize;

struct Painter {
    Layout layout;
    View view;
    const RowSteps *steps;
    enum { UNPREPARED, PREPARED, OUT_OF_MEMORY } state;
    bool resizes, mirrors, upends;  // the last two are of the stored picture, before it is transposed
    PlaneResize luma, chroma;
    uint8_t *lines[3];     // a row of each plane
    int16_t *filtered[3];  // an output row of each
    uint8_t *rgb;          // an output row that is to become a column
    uint8_t *spare[3];     // a row of each plane, between two steps
    uint16_t *sums;        // a row of a JPEG's chroma, halfway interpolated
};

static bool resizes(const View *view) { return view->out_height != view->height || view->out_width != view->width; }

static Axis rows_of(const View *view) { return (Axis){view->top, view->height, view->out_height, false, view->kernel}; }

static Axis columns_of(const View *view, bool mirrored) {
    return (Axis){view->left, view->width, view->out_width, mirrored, view->kernel};
}

bool painter_supports(const Layout *layout, const View *view) {
    bool valid = within(layout->height, 1, LONGEST_SIDE) && within(layout->width, 1, LONGEST_SIDE) &&
                 (layout->planes == 1 || layout->planes == 3) && within(layout->bits, 8, 16) &&
                 within(layout->shift_y, 0, 2) && within(layout->shift_x, 0, 2) &&
                 within(view->top, 0, layout->height) && within(view->height, 1, layout->height - view->top) &&
                 within(view->left, 0, layout->width) && within(view->width, 1, layout->width - view->left) &&
                 within(view->out_height, 1, LONGEST_SIDE) && within(view->out_width, 1, LONGEST_SIDE) &&
                 within(view->kernel, BILINEAR, LANCZOS) && within(layout->model, YUV, RGB);
    if (!valid) return false;
    if (layout->model == RGB && (layout->planes != 3 || layout->shift_y || layout->shift_x)) return false;
    if (!resizes(view)) {
        if (layout->model == RGB) return layout->bits == 8;
        if (layout->model == JPEG_YUV) {  // libjpeg does not interpolate a row of one or two samples
            return layout->bits == 8 && layout->shift_y <= layout->shift_x && layout->shift_x <= 1 && layout->width > 4;
        }
        return layout->planes == 3 && layout->bits == 8 && layout->shift_y == 1 && layout->shift_x == 1 &&
               layout->height % 2 == 0 && layout->width % 2 == 0;
    }
    Axis rows = rows_of(view), columns = columns_of(view, false);
    return axis_is_supported(&rows) && axis_is_supported(&columns);
}

static bool plan_resize(PlaneResize *plane, const Painter *painter, int shift_y, int shift_x) {
    const View *view = &painter->view;
    Axis rows = rows_of(view), columns = columns_of(view, painter->mirrors);
    plane->top = view->top >> shift_y;
    plane->left = view->left >> shift_x;
    plane->width = ((view->left + view->width - 1) >> shift_x) - plane->left + 1;
    plane->row_filters = make_filters(&rows, shift_y);
    plane->column_filters = make_filters(&columns, shift_x);
    if (!plane->row_filters || !plane->column_filters) return false;
    plane->columns = (Columns){.filters = plane->column_filters, .count = view->out_width};
    plane->column_steps = make_steps(&plane->columns);
    return plane->column_steps != NULL;
}

static bool prepare(Painter *painter) {
    size_t width = (size_t)painter->view.width, out_width = (size_t)painter->view.out_width;
    for (int plane = 0; plane < 3; plane++) {
        painter->lines[plane] = calloc(width + LINE_SLACK, 1);
        painter->filtered[plane] = malloc((out_width + GROUP) * sizeof(int16_t));
        painter->spare[plane] = malloc((width > out_width ? width : out_width) + LINE_SLACK);
        if (!painter->lines[plane] || !painter->filtered[plane] || !painter->spare[plane]) return false;
        // What a grey picture has in place of chroma.
        for (size_t x = 0; x < out_width; x++) painter->filtered[plane][x] = 128 << WEIGHT_BITS;
    }
    if (!(painter->rgb = malloc(3 * out_width))) return false;
    if (!painter->resizes) return (painter->sums = malloc((width / 2 + 4) * sizeof(uint16_t))) != NULL;
    return plan_resize(&painter->luma, painter, 0, 0) &&
           plan_resize(&painter->chroma, painter, painter->layout.shift_y, painter->layout.shift_x);
}

Painter *painter_new(const Layout *layout, const View *view, const RowSteps *steps) {
    Painter *painter = calloc(1, sizeof *painter);
    if (!painter) return NULL;
    bool transposes = view->orientation & TRANSPOSE;
    painter->layout = *layout;
    painter->view = *view;
    painter->steps = steps;
    painter->resizes = resizes(view);
    painter->mirrors = view->orientation & (transposes ? FLIP_Y : FLIP_X);
    painter->upends = view->orientation & (transposes ? FLIP_X : FLIP_Y);
    return painter;
}

static void free_resize(PlaneResize *plane) {
    free(plane->row_filters);
    free(plane->column_filters);
    free(plane->column_steps);
}

void painter_free(Painter *painter) {
    free_resize(&painter->luma);
    free_resize(&painter->chroma);
    for (int plane = 0; plane < 3; plane++) {
        free(painter->lines[plane]);
        free(painter->filtered[plane]);
        free(painter->spare[plane]);
    }
    free(painter->sums);
    free(painter->rgb);
    free(painter);
}

const Layout *painter_layout(const Painter *painter) { return &painter->layout; }

size_t painter_out_bytes(const Painter *painter) {
    return (size_t)painter->view.out_height * (size_t)painter->view.out_width * 3;
}

Box painter_source(const Painter *painter) {
    const View *view = &painter->view;
    const Layout *layout = &painter->layout;
    int margin = !painter->resizes && layout->model == JPEG_YUV && layout->shift_x ? 2 : 0;
    int top = view->top > margin ? view->top - margin : 0, left = view->left > margin ? view->left - margin : 0;
    // The fields of an interlaced frame share their chroma within four rows.
    int bottom = (view->top + view->height + margin + 3) / 4 * 4, right = view->left + view->width + margin;
    return (Box){top, left, (bottom < layout->height ? bottom : layout->height) - top,
                 (right < layout->width ? right : layout->width) - left};
}

// The sample in this row and column of a plane.
static const uint8_t *sample_at(const Painter *painter, const Picture *picture, int plane, int row, int column) {
    const Layout *layout = &painter->layout;
    row -= picture->top >> (plane ? layout->shift_y : 0);
    column -= picture->left >> (plane ? layout->shift_x : 0);
    return picture->planes[plane] + row * picture->strides[plane] + column * (layout->bits > 8 ? 2 : 1);
}

// From 1/65536 to 1/8192.
static int16_t factor(int64_t value) { return (int16_t)((value + 4) >> 3); }

// FFmpeg's factors for limited range, in 1/65536: V to red, U and V to green, U to blue.
static bool color_of(int matrix, bool full_range, Color *color) {
    static const int64_t BT601[] = {104597, -25675, -53279, 132201}, BT709[] = {117489, -13975, -34925, 138438},
                         FCC[] = {104448, -24759, -53109, 132798}, SMPTE240[] = {117579, -16907, -35559, 136230},
                         BT2020[] = {110013, -12277, -42626, 140363};
    // By FFmpeg's number for the matrix; 2 is untagged.
    static const int64_t *const MATRICES[] = {
        [1] = BT709, [2] = BT601, [4] = FCC, [5] = BT601, [6] = BT601, [7] = SMPTE240, [9] = BT2020};
    if (!within(matrix, 0, 9) || !MATRICES[matrix]) return false;
    // Limited range has luma from 16 to 235, and 224 steps of chroma.
    const int64_t *chroma = MATRICES[matrix], steps = full_range ? 224 : 255;
    *color = (Color){
        .black = full_range ? 0 : 16,
        .luma = factor(full_range ? 65536 : 65536 * 255 / 219),
        .red_v = factor(chroma[0] * steps / 255),
        .green_u = factor(chroma[1] * steps / 255),
        .green_v = factor(chroma[2] * steps / 255),
        .blue_u = factor(chroma[3] * steps / 255),
    };
    return true;
}

// `filter_rows` for samples of 9 to 16 bits, which come out as 8.
static void filter_deep_rows(uint8_t *line, const uint8_t *rows, ptrdiff_t stride, int width, const Filter *filter,
                             int bits) {
    enum { BLOCK = 64 };
    int shift = WEIGHT_BITS + bits - 8;
    for (int start = 0; start < width; start += BLOCK) {
        int count = width - start < BLOCK ? width - start : BLOCK, sums[BLOCK] = {0};
        for (int tap = 0; tap < filter->taps; tap++) {
            const uint16_t *row = (const uint16_t *)(const void *)(rows + tap * stride) + start;
            for (int x = 0; x < count; x++) sums[x] += row[x] * filter->weights[tap];
        }
        for (int x = 0; x < count; x++) line[start + x] = clamp_byte((sums[x] + (1 << (shift - 1))) >> shift);
    }
}

static void round_to_bytes(uint8_t *restrict out, const int16_t *restrict filtered, int width) {
    for (int x = 0; x < width; x++) {
        int16_t value = (int16_t)((int16_t)(filtered[x] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS);
        value = value < 0 ? 0 : value;  // all in 16 bits, for which every processor has vector code
        out[x] = (uint8_t)(value > 255 ? 255 : value);
    }
}

static void resize_row(Painter *painter, const Picture *picture, int row, const Color *color, uint8_t *rgb) {
    const RowSteps *steps = painter->steps;
    int bits = painter->layout.bits, planes = painter->layout.planes;
    for (int plane = 0; plane < planes; plane++) {
        const PlaneResize *resize = plane ? &painter->chroma : &painter->luma;
        const Filter *filter = &resize->row_filters[row];
        ptrdiff_t stride = picture->strides[plane];
        const uint8_t *rows = sample_at(painter, picture, plane, resize->top + filter->first, resize->left);
        if (bits > 8) filter_deep_rows(painter->lines[plane], rows, stride, resize->width, filter, bits);
        else steps->filter_rows(painter->lines[plane], rows, stride, resize->width, filter);
    }
    // A loop of its own, so that each line's stores have landed before it is loaded at other offsets.
    for (int plane = 0; plane < planes; plane++) {
        const PlaneResize *resize = plane ? &painter->chroma : &painter->luma;
        steps->filter_columns(painter->filtered[plane], painter->lines[plane], &resize->columns);
    }
    int16_t **filtered = painter->filtered;
    int width = painter->view.out_width;
    if (painter->layout.model != RGB) {
        steps->filtered_to_rgb(rgb, filtered[0], filtered[1], filtered[2], width, color);
        return;
    }
    for (int plane = 0; plane < 3; plane++) round_to_bytes(painter->spare[plane], filtered[plane], width);
    steps->interleave(rgb, painter->spare[0], painter->spare[1], painter->spare[2], width);
}

static const uint8_t *reversed(uint8_t *line, const uint8_t *bytes, int count) {
    int x = 0;
    for (uint64_t eight; x + 8 <= count; x += 8) {
        memcpy(&eight, bytes + count - x - 8, 8);
        eight = __builtin_bswap64(eight);
        memcpy(line + x, &eight, 8);
    }
    for (; x < count; x++) line[x] = bytes[count - 1 - x];
    return line;
}

static void convert_row(Painter *painter, const Picture *picture, int row, const Color *color, uint8_t *rgb) {
    int left = painter->view.left, width = painter->view.width, luma_row = painter->view.top + row;
    // In an interlaced frame each field has its own chroma: rows 0 and 2 share row 0, and 1 and 3 share row 1.
    int chroma_row = picture->interlaced ? luma_row / 4 * 2 + luma_row % 2 : luma_row / 2;
    const uint8_t *y = sample_at(painter, picture, 0, luma_row, left);
    const uint8_t *u = sample_at(painter, picture, 1, chroma_row, left / 2);
    const uint8_t *v = sample_at(painter, picture, 2, chroma_row, left / 2);
    if (painter->mirrors) {
        int chroma_width = (left + width - 1) / 2 - left / 2 + 1;
        y = reversed(painter->lines[0], y, width);
        u = reversed(painter->lines[1], u, chroma_width);
        v = reversed(painter->lines[2], v, chroma_width);
    }
    // At an odd edge, the first pixel has a chroma sample to itself.
    int alone = (painter->mirrors ? left + width : left) % 2;
    if (alone) PORTABLE_ROWS.bytes_to_rgb(rgb, y, u, v, 1, color);
    painter->steps->bytes_to_rgb(rgb + 3 * alone, y + alone, u + alone, v + alone, width - alone, color);
}

// A JPEG's chroma for each pixel of the view's row. As in libjpeg, the nearest sample weighs three times as much
// as the next, along each axis that is halved.
static const uint8_t *interpolated(Painter *painter, const Picture *picture, int plane, int luma_row) {
    const Layout *layout = &painter->layout;
    int near_row = luma_row >> layout->shift_y, far_row = near_row + (luma_row % 2 ? 1 : -1) * layout->shift_y;
    if (far_row < 0 || far_row > (layout->height - 1) >> layout->shift_y) far_row = near_row;
    int first = painter->view.left / 2, count = (painter->view.left + painter->view.width - 1) / 2 - first + 1;
    const uint8_t *near = sample_at(painter, picture, plane, near_row, first);
    const uint8_t *far = sample_at(painter, picture, plane, far_row, first);
    uint16_t *restrict sums = painter->sums + 1;
    int before = first > 0 ? -1 : 0, after = first + count <= (layout->width - 1) / 2 ? count : count - 1;
    sums[-1] = (uint16_t)(3 * near[before] + far[before]);
    sums[count] = (uint16_t)(3 * near[after] + far[after]);
    for (int x = 0; x < count; x++) sums[x] = (uint16_t)(3 * near[x] + far[x]);
    uint16_t left_rounding = layout->shift_y ? 8 : 4, right_rounding = layout->shift_y ? 7 : 8;
    uint8_t *restrict out = painter->spare[plane];
    for (ptrdiff_t x = 0; x < count; x++) {
        out[2 * x] = (uint8_t)((uint16_t)(3 * sums[x] + sums[x - 1] + left_rounding) >> 4);
        out[2 * x + 1] = (uint8_t)((uint16_t)(3 * sums[x] + sums[x + 1] + right_rounding) >> 4);
    }
    return painter->spare[plane] + painter->view.left % 2;
}

// `convert_row` for the models that have, or get, three samples for each pixel.
static void convert_full_row(Painter *painter, const Picture *picture, int row, uint8_t *rgb) {
    const Layout *layout = &painter->layout;
    const View *view = &painter->view;
    const uint8_t *rows[3];
    for (int plane = 0; plane < 3; plane++) {
        int stored = layout->planes == 3 ? plane : 0;
        rows[plane] = stored && layout->shift_x ? interpolated(painter, picture, plane, view->top + row)
                                                : sample_at(painter, picture, stored, view->top + row, view->left);
        if (painter->mirrors) rows[plane] = reversed(painter->lines[plane], rows[plane], view->width);
    }
    bool is_rgb = layout->model == RGB || layout->planes == 1;
    (is_rgb ? painter->steps->interleave : painter->steps->jpeg_to_rgb)(rgb, rows[0], rows[1], rows[2], view->width);
}

bool paint(Painter *painter, const Picture *picture, uint8_t *out) {
    const Layout *layout = &painter->layout;
    Color color;
    if (!color_of(picture->matrix, layout->model != YUV || picture->range == FULL_RANGE, &color)) return false;
    if (!painter->resizes && picture->interlaced && layout->height % 4) return false;
    // Only now, since the caller of `painter_new` holds the GIL.
    if (painter->state == UNPREPARED) painter->state = prepare(painter) ? PREPARED : OUT_OF_MEMORY;
    if (painter->state != PREPARED) return false;

    bool transposes = painter->view.orientation & TRANSPOSE;
    size_t height = (size_t)painter->view.out_height, width = (size_t)painter->view.out_width;
    for (size_t row = 0; row < height; row++) {
        size_t place = painter->upends ? height - 1 - row : row;
        uint8_t *rgb = transposes ? painter->rgb : out + 3 * place * width;
        if (painter->resizes) resize_row(painter, picture, (int)row, &color, rgb);
        else if (layout->model == JPEG_YUV || layout->model == RGB) convert_full_row(painter, picture, (int)row, rgb);
        else convert_row(painter, picture, (int)row, &color, rgb);
        if (transposes) {
            for (size_t x = 0; x < width; x++) memcpy(out + 3 * (x * height + place), rgb + 3 * x, 3);
        }
    }
    return true;
}
