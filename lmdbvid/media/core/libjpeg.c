#include "libjpeg.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "linking.h"

// The leading fields of two of libjpeg's structs, in version 6.2 of its ABI, which libjpeg-turbo keeps. The
// library itself refuses another version or size.
enum { ABI_VERSION = 62, DECOMPRESSOR_BYTES = 632, BLOCK = 8, LARGEST_MCU = 32 };

typedef struct Decompressor Decompressor;

typedef struct {
    void (*error_exit)(Decompressor *);
    void (*emit_message)(Decompressor *, int level);
    char rest[256];
    jmp_buf escape;  // ours
} ErrorManager;

struct Decompressor {
    ErrorManager *err;
    void *mem, *progress, *client_data;
    int is_decompressor, global_state;
    void *src;
    unsigned image_width, image_height;
    int num_components, jpeg_color_space, out_color_space;
    unsigned scale_num, scale_denom;
    double output_gamma;
    int buffered_image, raw_data_out;
    char rest[DECOMPRESSOR_BYTES];
};

#define LIBJPEG_FUNCTIONS(X)                                                \
    X(ErrorManager *, jpeg_std_error, (ErrorManager *))                     \
    X(void, jpeg_CreateDecompress, (Decompressor *, int, size_t))           \
    X(void, jpeg_mem_src, (Decompressor *, const uint8_t *, unsigned long)) \
    X(int, jpeg_read_header, (Decompressor *, int))                         \
    X(int, jpeg_start_decompress, (Decompressor *))                         \
    X(unsigned, jpeg_read_raw_data, (Decompressor *, uint8_t ***, unsigned)) \
    X(void, jpeg_destroy_decompress, (Decompressor *))

static struct Libjpeg {
    LIBJPEG_FUNCTIONS(DECLARE)
} libjpeg;

bool libjpeg_link(const char *library_path) {
    void *library = loaded_library(library_path);
    struct Libjpeg *functions = &libjpeg;
    LIBJPEG_FUNCTIONS(LOOK_UP)
    return true;
}

static void give_up(Decompressor *decompressor) { longjmp(decompressor->err->escape, 1); }

static void give_up_on_warnings(Decompressor *decompressor, int level) {
    if (level < 0) give_up(decompressor);
}

// libjpeg writes a row of whole MCUs at a time. It gets a strip that holds one of any sampling, so that no file
// can make it write outside the planes.
static void read_planes(Decompressor *decompressor, uint8_t *strip, size_t strip_stride, const Plane planes[3]) {
    uint8_t *rows[3][LARGEST_MCU], **components[] = {rows[0], rows[1], rows[2]};
    for (size_t row = 0; row < 3 * LARGEST_MCU; row++) {
        rows[row / LARGEST_MCU][row % LARGEST_MCU] = strip + row * strip_stride;
    }
    for (size_t mcu_row = 0, done = 0; done < decompressor->image_height && done < planes[0].rows; mcu_row++) {
        size_t luma_rows = libjpeg.jpeg_read_raw_data(decompressor, components, LARGEST_MCU);
        if (luma_rows == 0) give_up(decompressor);
        for (int plane = 0; plane < 3; plane++) {
            const Plane *target = &planes[plane];
            size_t count = plane ? BLOCK : luma_rows, first = mcu_row * count;
            size_t bytes = target->stride < strip_stride ? target->stride : strip_stride;
            for (size_t row = 0; row < count && first + row < target->rows; row++) {
                memcpy(target->samples + (first + row) * target->stride, rows[plane][row], bytes);
            }
        }
        done += luma_rows;
    }
}

// Apart from `libjpeg_decode`, whose own variables so stay untouched between setjmp and longjmp.
static __attribute__((noinline)) bool try_decode(Decompressor *decompressor, const uint8_t *file, size_t size,
                                                 const Plane planes[3], uint8_t **strip) {
    if (setjmp(decompressor->err->escape)) return false;
    libjpeg.jpeg_CreateDecompress(decompressor, ABI_VERSION, DECOMPRESSOR_BYTES);
    libjpeg.jpeg_mem_src(decompressor, file, size);
    libjpeg.jpeg_read_header(decompressor, true);
    size_t strip_stride = (decompressor->image_width / LARGEST_MCU + 1) * LARGEST_MCU;
    if (decompressor->num_components != 3 || !(*strip = calloc(3 * LARGEST_MCU, strip_stride))) return false;
    decompressor->raw_data_out = true;
    libjpeg.jpeg_start_decompress(decompressor);
    read_planes(decompressor, *strip, strip_stride, planes);
    return true;
}

bool libjpeg_decode(const uint8_t *file, size_t size, const Plane planes[3]) {
    if (!libjpeg.jpeg_destroy_decompress) return false;
    ErrorManager errors;
    Decompressor decompressor = {.err = libjpeg.jpeg_std_error(&errors)};
    errors.error_exit = give_up;
    errors.emit_message = give_up_on_warnings;
    uint8_t *strip = NULL;
    bool decoded = try_decode(&decompressor, file, size, planes, &strip);
    libjpeg.jpeg_destroy_decompress(&decompressor);
    free(strip);
    return decoded;
}
