// The core as a Python module, on the stable ABI. _core.pyi describes each function.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "decoder.h"
#include "ffmpeg.h"
#include "jpeg.h"

static const char PAINTER[] = "lmdbvid.Painter", DECODER[] = "lmdbvid.Decoder";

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

static PyObject *decode_jpeg(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer file, buffers[3];
    Py_ssize_t strides[3];
    if (!PyArg_ParseTuple(arguments, "y*w*w*w*(nnn)", &file, &buffers[0], &buffers[1], &buffers[2], &strides[0],
                          &strides[1], &strides[2])) {
        return NULL;
    }
    bool decoded = false;
    if (strides[0] > 0 && strides[1] > 0 && strides[2] > 0) {
        Plane planes[3];
        for (int i = 0; i < 3; i++) {
            planes[i] = (Plane){buffers[i].buf, (size_t)strides[i], (size_t)(buffers[i].len / strides[i])};
        }
        Py_BEGIN_ALLOW_THREADS
        decoded = libjpeg_decode(file.buf, (size_t)file.len, planes);
        Py_END_ALLOW_THREADS
    }
    for (int i = 0; i < 3; i++) PyBuffer_Release(&buffers[i]);
    PyBuffer_Release(&file);
    return PyBool_FromLong(decoded);
}

static void release_painter(PyObject *capsule) { painter_free(PyCapsule_GetPointer(capsule, PAINTER)); }

static PyObject *new_painter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Layout l;
    View v;
    int instruction_set = 0;
    if (!PyArg_ParseTuple(arguments, "(ii)(iiiip)(iiii)(ii)ii|i", &l.height, &l.width, &l.planes, &l.shift_y,
                          &l.shift_x, &l.bits, &l.full_range, &v.top, &v.left, &v.height, &v.width, &v.out_height,
                          &v.out_width, &v.orientation, &v.kernel, &instruction_set)) {
        return NULL;
    }
    if (instruction_set < 0 || instruction_set >= num_row_steps) return value_error("no such instruction set");
    if (!painter_supports(&l, &v)) Py_RETURN_NONE;
    Painter *painter = painter_new(&l, &v, row_steps[instruction_set]);
    if (!painter) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(painter, PAINTER, release_painter);
    if (!capsule) painter_free(painter);
    return capsule;
}

static bool holds_plane(const Py_buffer *buffer, Py_ssize_t stride, const Layout *layout, int plane) {
    Py_ssize_t rows = ((layout->height - 1) >> (plane ? layout->shift_y : 0)) + 1;
    Py_ssize_t samples = ((layout->width - 1) >> (plane ? layout->shift_x : 0)) + 1;
    Py_ssize_t row_bytes = samples * (layout->bits > 8 ? 2 : 1);
    return stride >= row_bytes && stride <= INT_MAX && buffer->len >= (rows - 1) * stride + row_bytes;
}

static PyObject *paint_planes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *result = NULL;
    Py_buffer planes[3], out;
    Picture p;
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

static void release_decoder(PyObject *capsule) { decoder_free(PyCapsule_GetPointer(capsule, DECODER)); }

static PyObject *new_decoder(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *pixel_format, *options, *extradata;
    unsigned tag;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "sssIy#", &name, &pixel_format, &options, &tag, &extradata, &size)) return NULL;
    if (!ffmpeg.av_set_options_string) return value_error("FFmpeg is not linked");
    if (size > INT_MAX / 2) return value_error("the extradata is too large");
    Decoder *decoder = decoder_new(name, pixel_format, options, tag, (const uint8_t *)extradata, (int)size);
    if (!decoder) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(decoder, DECODER, release_decoder);
    if (!capsule) decoder_free(decoder);
    return capsule;
}

// Zeroed room for `count` things, or NULL with an exception.
static void *allocate(size_t count, size_t size) {
    void *memory = PyMem_Calloc(count + 1, size);
    return memory ? memory : (void *)PyErr_NoMemory();
}

static int64_t integer_at(PyObject *list, size_t index) {
    PyObject *item = PyList_GetItem(list, (Py_ssize_t)index);
    return item ? PyLong_AsLongLong(item) : -1;
}

static int64_t *parse_numbers(PyObject *list, size_t *count) {
    *count = (size_t)PyList_Size(list);
    int64_t *numbers = allocate(*count, sizeof *numbers);
    for (size_t i = 0; numbers && i < *count && !PyErr_Occurred(); i++) numbers[i] = integer_at(list, i);
    return numbers;
}

static PyObject *hold_only(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *list;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyList_Type, &list)) return NULL;
    Decoder *decoder = PyCapsule_GetPointer(capsule, DECODER);
    size_t count = 0;
    int64_t *numbers = decoder ? parse_numbers(list, &count) : NULL;
    PyObject *held = PyErr_Occurred() ? NULL : PyList_New(0);
    if (held) decoder_hold_only(decoder, numbers, count);
    for (size_t i = 0; held && i < count; i++) {
        if (decoder_holds(decoder, numbers[i]) && PyList_Append(held, PyList_GetItem(list, (Py_ssize_t)i)) < 0) Py_CLEAR(held);
    }
    PyMem_Free(numbers);
    return held;
}

// A run, with the buffers that its packets point into.
typedef struct {
    Run run;
    Py_buffer *buffers;
} ParsedRun;

static bool parse_packets(ParsedRun *parsed, PyObject *data, PyObject *numbers, PyObject *flags) {
    size_t count = (size_t)PyList_Size(data);
    Run *run = &parsed->run;
    if (!(run->packets = allocate(count, sizeof(Packet))) || !(parsed->buffers = allocate(count, sizeof(Py_buffer)))) {
        return false;
    }
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        Py_buffer *buffer = &parsed->buffers[i];
        if (PyObject_GetBuffer(PyList_GetItem(data, (Py_ssize_t)i), buffer, PyBUF_SIMPLE) < 0) return false;
        run->num_packets++;
        if (buffer->len > INT_MAX / 2) return value_error("a packet is too large") != NULL;
        run->packets[i] = (Packet){buffer->buf, (int)buffer->len, integer_at(flags, i) & 1, integer_at(numbers, i)};
    }
    return !PyErr_Occurred();
}

// Frames that lie one after the other in a buffer, and their painter.
typedef struct {
    Painter *painter;
    Py_buffer buffer;
} Output;

typedef struct {
    Output *outputs;
    size_t count;
} Canvas;

static bool parse_targets(Run *run, PyObject *targets, const Canvas *canvas) {
    run->num_targets = (size_t)PyList_Size(targets);
    if (!(run->targets = allocate(run->num_targets, sizeof(Target)))) return false;
    for (size_t i = 0; i < run->num_targets; i++) {
        long long number;
        Py_ssize_t which, position;
        if (!PyArg_ParseTuple(PyList_GetItem(targets, (Py_ssize_t)i), "Lnn", &number, &which, &position)) return false;
        if ((size_t)which >= canvas->count) return value_error("a target has no output") != NULL;
        if (i && number < run->targets[i - 1].number) return value_error("the targets are not sorted") != NULL;
        const Output *output = &canvas->outputs[which];
        size_t frame_bytes = painter_out_bytes(output->painter);
        if ((size_t)position >= (size_t)output->buffer.len / frame_bytes) {
            return value_error("a target lies outside the buffer") != NULL;
        }
        uint8_t *pixels = (uint8_t *)output->buffer.buf + (size_t)position * frame_bytes;
        run->targets[i] = (Target){number, output->painter, pixels, false};
    }
    return true;
}

static bool parse_run(ParsedRun *parsed, PyObject *tuple, const Canvas *canvas) {
    PyObject *data, *numbers, *flags, *targets, *keep;
    PyTypeObject *list = &PyList_Type;
    int start;
    if (!PyArg_ParseTuple(tuple, "iO!O!O!O!O!", &start, list, &data, list, &numbers, list, &flags, list, &targets, list,
                          &keep)) {
        return false;
    }
    parsed->run.start = (Start)start;
    parsed->run.keep = parse_numbers(keep, &parsed->run.num_keep);
    return !PyErr_Occurred() && parse_packets(parsed, data, numbers, flags) &&
           parse_targets(&parsed->run, targets, canvas);
}

static void release_run(ParsedRun *parsed) {
    for (size_t i = 0; i < parsed->run.num_packets; i++) PyBuffer_Release(&parsed->buffers[i]);
    PyMem_Free(parsed->buffers);
    PyMem_Free(parsed->run.packets);
    PyMem_Free(parsed->run.targets);
    PyMem_Free(parsed->run.keep);
}

static void parse_canvas(Canvas *canvas, PyObject *outputs) {
    size_t count = (size_t)PyList_Size(outputs);
    canvas->outputs = allocate(count, sizeof(Output));
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        Output *output = &canvas->outputs[i];
        PyObject *capsule;
        if (!PyArg_ParseTuple(PyList_GetItem(outputs, (Py_ssize_t)i), "Ow*", &capsule, &output->buffer)) return;
        canvas->count++;
        output->painter = PyCapsule_GetPointer(capsule, PAINTER);
    }
}

static void release_canvas(Canvas *canvas) {
    for (size_t i = 0; i < canvas->count; i++) PyBuffer_Release(&canvas->outputs[i].buffer);
    PyMem_Free(canvas->outputs);
}

static PyObject *results_of(const ParsedRun *runs, size_t count) {
    PyObject *results = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; results && i < count; i++) {
        const Run *run = &runs[i].run;
        bool complete = true;
        for (size_t t = 0; t < run->num_targets; t++) complete = complete && run->targets[t].done;
        PyObject *result = Py_BuildValue("nNN", (Py_ssize_t)run->sent, PyBool_FromLong(run->drained),
                                         PyBool_FromLong(complete));
        if (!result || PyList_SetItem(results, (Py_ssize_t)i, result) < 0) Py_CLEAR(results);
    }
    return results;
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *list, *outputs, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!O!", &capsule, &PyList_Type, &list, &PyList_Type, &outputs)) return NULL;
    Decoder *decoder = PyCapsule_GetPointer(capsule, DECODER);
    if (!decoder) return NULL;
    Canvas canvas = {0};
    parse_canvas(&canvas, outputs);
    size_t count = (size_t)PyList_Size(list);
    ParsedRun *runs = allocate(count, sizeof *runs);
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        parse_run(&runs[i], PyList_GetItem(list, (Py_ssize_t)i), &canvas);
    }
    if (!PyErr_Occurred()) {
        Outcome outcome = DECODED;
        Py_BEGIN_ALLOW_THREADS
        for (size_t i = 0; i < count && outcome == DECODED; i++) outcome = decoder_run(decoder, &runs[i].run);
        Py_END_ALLOW_THREADS
        result = outcome == DECODED ? results_of(runs, count) : Py_NewRef(Py_None);
    }
    for (size_t i = 0; runs && i < count; i++) release_run(&runs[i]);
    PyMem_Free(runs);
    release_canvas(&canvas);
    return result;
}

static PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"link_ffmpeg", link_ffmpeg, METH_VARARGS, NULL},
    {"link_libjpeg", link_libjpeg, METH_VARARGS, NULL},
    {"decode_jpeg", decode_jpeg, METH_VARARGS, NULL},
    {"painter", new_painter, METH_VARARGS, NULL},
    {"paint", paint_planes, METH_VARARGS, NULL},
    {"decoder", new_decoder, METH_VARARGS, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {"hold_only", hold_only, METH_VARARGS, NULL},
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
