// The core as a Python module, on the stable ABI. _core.pyi describes each function.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "checksums.h"
#include "decoder.h"
#include "ffmpeg.h"
#include "jpeg.h"
#include "libjpeg.h"
#include "tiles.h"
#include "tone_map.h"

static const char PAINTER[] = "lmdbvid.Painter", DECODER[] = "lmdbvid.Decoder", READ[] = "lmdbvid.Read";

static const RowSteps *row_steps[3];  // those that this processor has, the fastest first
static int num_row_steps;

static PyObject *value_error(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *names = PyTuple_New(num_row_steps);
    for (int i = 0; names && i < num_row_steps; i++) {
        PyObject *name = PyUnicode_FromString(row_steps[i]->name);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

static PyObject *link_ffmpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    return PyLong_FromUnsignedLong(ffmpeg_link(path) ? ffmpeg.avcodec_version() >> 16 : 0);
}

static PyObject *link_libjpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    return PyArg_ParseTuple(arguments, "y", &path) ? PyBool_FromLong(libjpeg_link(path)) : NULL;
}

static PyObject *link_xxhash(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    return PyArg_ParseTuple(arguments, "y", &path) ? PyBool_FromLong(xxh3_link(path)) : NULL;
}

// For the format "O&" of an optional argument.
static int to_row_steps(PyObject *number, const RowSteps **steps) {
    long instruction_set = PyLong_AsLong(number);
    if (instruction_set < 0 || instruction_set >= num_row_steps) return value_error("no such instruction set") != NULL;
    *steps = row_steps[instruction_set];
    return true;
}

static PyObject *new_bytes(size_t size, uint8_t **content) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    *content = bytes ? (uint8_t *)PyBytes_AsString(bytes) : NULL;
    return bytes;
}

static PyObject *none_unless(bool succeeded, PyObject *result) {
    if (succeeded || !result) return result;
    Py_DECREF(result);
    Py_RETURN_NONE;
}

static PyObject *index_jpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *file;
    Py_ssize_t size;
    Jpeg jpeg;
    if (!PyArg_ParseTuple(arguments, "y#", &file, &size)) return NULL;
    if (!jpeg_parse(&jpeg, (const uint8_t *)file, (size_t)size) || !jpeg.is_indexable) Py_RETURN_NONE;
    uint8_t *content;
    PyObject *index = new_bytes(jpeg_index_bytes(&jpeg), &content);
    bool made;
    Py_BEGIN_ALLOW_THREADS
    made = index && jpeg_make_index(&jpeg, content);
    Py_END_ALLOW_THREADS
    return none_unless(made, index);
}

static bool decode_with_libjpeg(const Jpeg *jpeg, McuBox box, uint8_t *samples) {
    Plane planes[3];
    for (int plane = 0; plane < 3; samples += jpeg_plane_bytes(jpeg, box, plane++)) {
        size_t stride = 8 * (size_t)box.columns << (plane ? 0 : jpeg->shift_x);
        planes[plane] = (Plane){samples, stride, jpeg_plane_bytes(jpeg, box, plane) / stride};
    }
    return libjpeg_decode(jpeg->file, (size_t)(jpeg->end - jpeg->file), planes);
}

static PyObject *jpeg_part(const Jpeg *jpeg, const Py_buffer *index, Box box, const RowSteps *steps) {
    int down = 3 + jpeg->shift_y, across = 3 + jpeg->shift_x;
    if (!index->len) box = (Box){0, 0, box.top + box.height, jpeg->width};
    McuBox mcus = {.top = box.top >> down, .left = box.left >> across};
    mcus.rows = ((box.top + box.height - 1) >> down) + 1 - mcus.top;
    mcus.columns = ((box.left + box.width - 1) >> across) + 1 - mcus.left;
    size_t size = 0;
    for (int plane = 0; plane < jpeg->planes; plane++) size += jpeg_plane_bytes(jpeg, mcus, plane);
    uint8_t *content;
    PyObject *samples = new_bytes(size, &content);
    if (!samples) return NULL;
    bool decoded;
    Py_BEGIN_ALLOW_THREADS
    decoded = index->len ? jpeg_decode(jpeg, index->buf, (size_t)index->len, mcus, steps, content)
                         : jpeg->planes == 3 && decode_with_libjpeg(jpeg, mcus, content);
    Py_END_ALLOW_THREADS
    return none_unless(decoded, Py_BuildValue("N(iiii)(iiiii)n", samples, mcus.top << down, mcus.left << across,
                                              mcus.rows << down, mcus.columns << across, jpeg->planes, jpeg->shift_y,
                                              jpeg->shift_x, 8, JPEG_YUV, (Py_ssize_t)jpeg->profile_end));
}

static bool lies_within(Box inner, Box outer) {
    return inner.top >= outer.top && inner.left >= outer.left && inner.height > 0 && inner.width > 0 &&
           (int64_t)inner.top + inner.height <= (int64_t)outer.top + outer.height &&
           (int64_t)inner.left + inner.width <= (int64_t)outer.left + outer.width;
}

static PyObject *decode_jpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer file, index;
    Box whole = {0}, box;
    const RowSteps *steps = row_steps[0];
    if (!PyArg_ParseTuple(arguments, "y*y*(ii)(iiii)|O&", &file, &index, &whole.height, &whole.width, &box.top,
                          &box.left, &box.height, &box.width, to_row_steps, &steps)) {
        return NULL;
    }
    Jpeg jpeg;
    bool suits = jpeg_parse(&jpeg, file.buf, (size_t)file.len) && jpeg.height == whole.height &&
                 jpeg.width == whole.width && lies_within(box, whole);
    PyObject *result = suits ? jpeg_part(&jpeg, &index, box, steps) : Py_NewRef(Py_None);
    PyBuffer_Release(&file);
    PyBuffer_Release(&index);
    return result;
}

static PyObject *unpack_tiles(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data;
    Tiles tiles;
    int bits, model;
    const RowSteps *steps = row_steps[0];
    if (!PyArg_ParseTuple(arguments, "y*(ii)(iiiii)|O&", &data, &tiles.height, &tiles.width, &tiles.planes,
                          &tiles.shift_y, &tiles.shift_x, &bits, &model, to_row_steps, &steps)) {
        return NULL;
    }
    tiles.sample_bytes = bits > 8 ? 2 : 1;
    tiles.is_rgb = model == RGB;
    size_t size = tiles_sample_bytes(&tiles);
    // Every 16 bytes of samples take at least one of the data, so that cannot claim much memory.
    bool unpacked = size && size / 16 <= (size_t)data.len;
    uint8_t *content;
    PyObject *samples = new_bytes(unpacked ? size : 0, &content);
    Py_BEGIN_ALLOW_THREADS
    unpacked = unpacked && samples && tiles_unpack(&tiles, data.buf, (size_t)data.len, steps, content);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    return none_unless(unpacked, samples);
}

static PyObject *map_tones(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer nodes, rgb;
    if (!PyArg_ParseTuple(arguments, "y*w*", &nodes, &rgb)) return NULL;
    bool fits = nodes.len == TONE_NODES * sizeof(uint64_t) && (uintptr_t)nodes.buf % sizeof(uint64_t) == 0;
    Py_BEGIN_ALLOW_THREADS
    if (fits) tone_map(nodes.buf, rgb.buf, (size_t)rgb.len / 3);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&nodes);
    PyBuffer_Release(&rgb);
    return fits ? Py_NewRef(Py_None) : value_error("the table has the wrong size");
}

static void release_painter(PyObject *capsule) { painter_free(PyCapsule_GetPointer(capsule, PAINTER)); }

static PyObject *new_painter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Layout l;
    View v;
    const RowSteps *steps = row_steps[0];
    if (!PyArg_ParseTuple(arguments, "(ii)(iiiii)(iiii)(ii)ii|O&", &l.height, &l.width, &l.planes, &l.shift_y,
                          &l.shift_x, &l.bits, &l.model, &v.top, &v.left, &v.height, &v.width, &v.out_height,
                          &v.out_width, &v.orientation, &v.kernel, to_row_steps, &steps)) {
        return NULL;
    }
    if (!painter_supports(&l, &v)) Py_RETURN_NONE;
    Painter *painter = painter_new(&l, &v, steps);
    if (!painter) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(painter, PAINTER, release_painter);
    if (!capsule) painter_free(painter);
    return capsule;
}

static bool holds_plane(const Py_buffer *buffer, Py_ssize_t stride, const Layout *layout, int plane) {
    ptrdiff_t rows = plane_rows(layout, plane, layout->height);
    ptrdiff_t row_bytes = plane_row_bytes(layout, plane, layout->width);
    return stride >= row_bytes && stride <= INT_MAX && buffer->len >= (rows - 1) * stride + row_bytes;
}

static PyObject *paint_planes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *result = NULL;
    Py_buffer planes[3], out;
    Picture p = {0};
    if (!PyArg_ParseTuple(arguments, "Oy*y*y*(nnn)iipw*", &capsule, &planes[0], &planes[1], &planes[2], &p.strides[0],
                          &p.strides[1], &p.strides[2], &p.matrix, &p.range, &p.interlaced, &out)) {
        return NULL;
    }
    Painter *painter = PyCapsule_GetPointer(capsule, PAINTER);
    if (painter) {
        bool fits = (size_t)out.len == painter_out_bytes(painter), painted = false;
        for (int plane = 0; plane < painter_layout(painter)->planes; plane++) {
            fits = fits && holds_plane(&planes[plane], p.strides[plane], painter_layout(painter), plane);
            p.planes[plane] = planes[plane].buf;
        }
        if (fits) {
            Py_BEGIN_ALLOW_THREADS
            painted = paint(painter, &p, out.buf);
            Py_END_ALLOW_THREADS
        }
        result = fits ? PyBool_FromLong(painted) : value_error("a buffer has the wrong size");
    }
    for (int plane = 0; plane < 3; plane++) PyBuffer_Release(&planes[plane]);
    PyBuffer_Release(&out);
    return result;
}

// Whether `samples` are the planes of this part, one after the other, and the painter reads nothing else.
static bool place_planes(Picture *picture, const Painter *painter, const Py_buffer *samples, Box part) {
    const Layout *layout = painter_layout(painter);
    if (part.top < 0 || part.left < 0 || (part.top | part.left) % 4 || !lies_within(painter_source(painter), part)) {
        return false;
    }
    picture->top = part.top;
    picture->left = part.left;
    size_t size = 0;
    for (int plane = 0; plane < layout->planes; plane++) {
        size_t rows = (size_t)plane_rows(layout, plane, part.height);
        size_t stride = (size_t)plane_row_bytes(layout, plane, part.width);
        if (rows * stride > (size_t)samples->len - size) return false;
        picture->planes[plane] = (const uint8_t *)samples->buf + size;
        picture->strides[plane] = (ptrdiff_t)stride;
        size += rows * stride;
    }
    return true;
}

static PyObject *paint_part(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *result = NULL;
    Py_buffer samples, out;
    Box part;
    Picture p = {0};
    if (!PyArg_ParseTuple(arguments, "Oy*(iiii)(iip)w*", &capsule, &samples, &part.top, &part.left, &part.height,
                          &part.width, &p.matrix, &p.range, &p.interlaced, &out)) {
        return NULL;
    }
    Painter *painter = PyCapsule_GetPointer(capsule, PAINTER);
    if (painter && (size_t)out.len == painter_out_bytes(painter) && place_planes(&p, painter, &samples, part)) {
        bool painted;
        Py_BEGIN_ALLOW_THREADS
        painted = paint(painter, &p, out.buf);
        Py_END_ALLOW_THREADS
        result = PyBool_FromLong(painted);
    } else if (painter) {
        value_error("a buffer has the wrong size");
    }
    PyBuffer_Release(&samples);
    PyBuffer_Release(&out);
    return result;
}

static void release_decoder(PyObject *capsule) { decoder_free(PyCapsule_GetPointer(capsule, DECODER)); }

static PyObject *new_decoder(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *pixel_format, *options, *extradata;
    unsigned tag;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "sssIy#", &name, &pixel_format, &options, &tag, &extradata, &size)) return NULL;
    if (!ffmpeg.av_set_options_string || !xxh3.digest) return value_error("FFmpeg or xxhash is not linked");
    if (size > INT_MAX / 2) return value_error("the extradata is too large");
    Decoder *decoder = decoder_new(name, pixel_format, options, tag, (const uint8_t *)extradata, (int)size);
    if (!decoder) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(decoder, DECODER, release_decoder);
    if (!capsule) decoder_free(decoder);
    return capsule;
}

static PyObject *forget(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Decoder *decoder = PyCapsule_GetPointer(capsule, DECODER);
    if (!decoder) return NULL;
    decoder_forget(decoder);
    Py_RETURN_NONE;
}

static PyObject *num_held(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Decoder *decoder = PyCapsule_GetPointer(capsule, DECODER);
    return decoder ? PyLong_FromSize_t(decoder_num_held(decoder)) : NULL;
}

// A read, with all that it points into.
typedef struct {
    Read read;
    Decoder *decoder;
    Table table;
    PyObject *arguments;  // which hold the decoder, the painters and the pages, in tuples
    Py_buffer *buffers;
    size_t num_buffers;
} HeldRead;

static void free_read(HeldRead *held) {
    for (size_t i = 0; i < held->num_buffers; i++) PyBuffer_Release(&held->buffers[i]);
    plan_free(&held->read.plan);
    free(held->table.pages);
    free(held->buffers);
    Py_DECREF(held->arguments);
    free(held);
}

static void release_read(PyObject *capsule) { free_read(PyCapsule_GetPointer(capsule, READ)); }

static bool parse_pages(Table *table, PyObject *pages) {
    if (!(table->pages = calloc((size_t)PyTuple_Size(pages) + 1, sizeof(Page)))) return PyErr_NoMemory() != NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(pages); i++) {
        int first;
        const char *rows;
        Py_ssize_t size;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pages, i), "iy#", &first, &rows, &size)) return false;
        table->pages[table->num_pages++] = (Page){first, size / (Py_ssize_t)sizeof(Row), (const Row *)rows};
    }
    return true;
}

// A target like `first` for each of the frames, each `step_bytes` further on. A negative frame is left out.
static bool add_targets(Plan *plan, PyObject *frames, Target first, size_t step_bytes) {
    size_t count = (size_t)PyList_Size(frames);
    Target *targets = realloc(plan->targets, (plan->num_targets + count + 1) * sizeof(Target));
    if (!targets) return PyErr_NoMemory() != NULL;
    plan->targets = targets;
    for (size_t i = 0; i < count; i++) {
        PyObject *number = PyList_GetItem(frames, (Py_ssize_t)i);
        Target target = first;
        if (!number || ((target.frame = PyLong_AsLongLong(number)) == -1 && PyErr_Occurred())) return false;
        if (step_bytes) target.pixels += i * step_bytes;
        if (target.frame >= 0) targets[plan->num_targets++] = target;
    }
    return true;
}

static bool parse_outputs(HeldRead *held, PyObject *outputs) {
    if (!(held->buffers = calloc((size_t)PyTuple_Size(outputs) + 1, sizeof(Py_buffer)))) {
        return PyErr_NoMemory() != NULL;
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(outputs); i++) {
        PyObject *capsule, *frames;
        Py_buffer *buffer = &held->buffers[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(outputs, i), "OO!w*", &capsule, &PyList_Type, &frames, buffer)) {
            return false;
        }
        held->num_buffers++;
        Painter *painter = PyCapsule_GetPointer(capsule, PAINTER);
        if (!painter) return false;
        size_t frame_bytes = painter_out_bytes(painter);
        if ((size_t)PyList_Size(frames) > (size_t)buffer->len / frame_bytes) {
            return value_error("a buffer is too small") != NULL;
        }
        if (!add_targets(&held->read.plan, frames, (Target){.painter = painter, .pixels = buffer->buf}, frame_bytes)) {
            return false;
        }
    }
    return true;
}

static PyObject *ranges_of(const Plan *plan) {
    PyObject *ranges = PyList_New((Py_ssize_t)plan->num_ranges);
    for (size_t i = 0; ranges && i < plan->num_ranges; i++) {
        PyObject *range = Py_BuildValue("KK", plan->ranges[i].offset, plan->ranges[i].size);
        if (!range || PyList_SetItem(ranges, (Py_ssize_t)i, range) < 0) Py_CLEAR(ranges);
    }
    return ranges;
}

static bool begin(HeldRead *held) {
    // Planning is too short to be worth letting go of the GIL, unless there are frames to paint.
    PyThreadState *thread = decoder_num_held(held->decoder) ? PyEval_SaveThread() : NULL;
    bool planned = decoder_begin(held->decoder, &held->read, &held->table);
    if (thread) PyEval_RestoreThread(thread);
    return planned;
}

static PyObject *begin_read(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *decoder, *pages, *outputs, *expected, *to_hold;
    int resets;
    const char *hash_prefix;
    if (!PyArg_ParseTuple(arguments, "OO!O!O!O!iz", &decoder, &PyTuple_Type, &pages, &PyTuple_Type, &outputs,
                          &PyList_Type, &expected, &PyList_Type, &to_hold, &resets, &hash_prefix)) {
        return NULL;
    }
    HeldRead *held = calloc(1, sizeof *held);
    if (!held) return PyErr_NoMemory();
    held->arguments = Py_NewRef(arguments);
    held->read = (Read){.resets = resets, .hash_prefix = hash_prefix};
    bool planned = (held->decoder = PyCapsule_GetPointer(decoder, DECODER)) && parse_pages(&held->table, pages) &&
                   parse_outputs(held, outputs) && add_targets(&held->read.plan, expected, (Target){0}, 0) &&
                   add_targets(&held->read.plan, to_hold, (Target){.is_to_hold = true}, 0) && begin(held);
    PyObject *capsule = planned ? PyCapsule_New(held, READ, release_read) : NULL;
    if (capsule) return Py_BuildValue("NN", capsule, ranges_of(&held->read.plan));
    free_read(held);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *feed(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    Py_buffer bytes;
    if (!PyArg_ParseTuple(arguments, "Oy*", &capsule, &bytes)) return NULL;
    HeldRead *held = PyCapsule_GetPointer(capsule, READ);
    Outcome outcome = FAILED;
    Py_BEGIN_ALLOW_THREADS
    if (held) outcome = decoder_feed(held->decoder, &held->read, bytes.buf, (size_t)bytes.len);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&bytes);
    if (!held) return NULL;
    return outcome == WANTS_MORE ? Py_NewRef(Py_None) : PyBool_FromLong(outcome == FINISHED);
}

static bool append_number(PyObject *list, int64_t value) {
    PyObject *number = PyLong_FromLongLong(value);
    bool appended = number && PyList_Append(list, number) == 0;
    Py_XDECREF(number);
    return appended;
}

static PyObject *work_of(PyObject *Py_UNUSED(module), PyObject *capsule) {
    HeldRead *held = PyCapsule_GetPointer(capsule, READ);
    PyObject *work = held ? Py_BuildValue("i[][]", held->read.openings) : NULL;
    if (!work) return NULL;
    const Plan *plan = &held->read.plan;
    for (size_t i = 0; work && i < plan->num_packets; i++) {
        const Packet *packet = &plan->packets[i];
        if (packet->was_sent && !append_number(PyTuple_GetItem(work, 1), packet->number)) Py_CLEAR(work);
    }
    for (size_t i = 0; work && i < plan->num_targets; i++) {
        const Target *target = &plan->targets[i];
        if (target->was_painted && !append_number(PyTuple_GetItem(work, 2), target->frame)) Py_CLEAR(work);
    }
    return work;
}

static PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"link_ffmpeg", link_ffmpeg, METH_VARARGS, NULL},
    {"link_libjpeg", link_libjpeg, METH_VARARGS, NULL},
    {"link_xxhash", link_xxhash, METH_VARARGS, NULL},
    {"index_jpeg", index_jpeg, METH_VARARGS, NULL},
    {"decode_jpeg", decode_jpeg, METH_VARARGS, NULL},
    {"unpack_tiles", unpack_tiles, METH_VARARGS, NULL},
    {"tone_map", map_tones, METH_VARARGS, NULL},
    {"painter", new_painter, METH_VARARGS, NULL},
    {"paint", paint_planes, METH_VARARGS, NULL},
    {"paint_part", paint_part, METH_VARARGS, NULL},
    {"decoder", new_decoder, METH_VARARGS, NULL},
    {"begin_read", begin_read, METH_VARARGS, NULL},
    {"feed", feed, METH_VARARGS, NULL},
    {"forget", forget, METH_O, NULL},
    {"num_held", num_held, METH_O, NULL},
    {"work_of", work_of, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = methods};
    const RowSteps *candidates[] = {avx2_rows(), neon_rows(), &PORTABLE_ROWS};
    num_row_steps = 0;
    for (int i = 0; i < 3; i++) {
        if (candidates[i]) row_steps[num_row_steps++] = candidates[i];
    }
    return PyModule_Create(&module);
}
