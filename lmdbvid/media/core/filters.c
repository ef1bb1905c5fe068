#include "filters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TAPS = 256 };

static const double PI = 3.14159265358979323846;
static const double RADIUS[] = {[BILINEAR] = 1, [BICUBIC] = 2, [LANCZOS] = 3};

static double sinc(double x) { return x == 0 ? 1 : sin(PI * x) / (PI * x); }

// These are Pillow's kernels, since `exact=True` is Pillow's resize.
static double weight_at(Kernel kernel, double distance) {
    double x = fabs(distance);
    if (x >= RADIUS[kernel]) return 0;
    if (kernel == BILINEAR) return 1 - x;
    if (kernel == LANCZOS) return sinc(x) * sinc(x / 3);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

// Shrinking stretches the kernel over more pixels, which is what antialiases.
static double stretch_of(const Axis *axis) {
    return axis->length > axis->count ? (double)axis->length / axis->count : 1;
}

static double most_taps(const Axis *axis) {
    return fmin(2 * RADIUS[axis->kernel] * stretch_of(axis) + 2, axis->length);
}

bool axis_is_supported(const Axis *axis) { return most_taps(axis) <= MOST_TAPS; }

// The weights are worked out for pixels, and each goes to the sample that its pixel lies in. So chroma is
// filtered as if it had been spread over its pixels first, as the plain way does, even at an odd offset.
static Filter make_filter(const Axis *axis, int shift, int output, int8_t *weights) {
    double stretch = stretch_of(axis), radius = RADIUS[axis->kernel] * stretch;
    double centre = (output + 0.5) * axis->length / axis->count;
    int first = centre > radius ? (int)(centre - radius + 0.5) : 0, stop = (int)(centre + radius + 0.5);
    if (stop > axis->length) stop = axis->length;

    int phase = axis->start & ((1 << shift) - 1), first_sample = (phase + first) >> shift, taps = 0;
    double sums[MOST_TAPS], total = 0;  // of all weights up to each sample
    for (int pixel = first; pixel < stop; pixel++) {
        total += weight_at(axis->kernel, (pixel + 0.5 - centre) / stretch);
        taps = ((phase + pixel) >> shift) - first_sample + 1;
        sums[taps - 1] = total;
    }
    // Rounding the sums keeps the total at 64: thirds come to 21, 43 and 64, so the weights are 21, 22, 21.
    int given = 0;
    for (int tap = 0; tap < taps; tap++) {
        int sum = (int)(sums[tap] / total * (1 << WEIGHT_BITS) + 1024.5) - 1024;  // rounds negative ones too
        weights[tap] = (int8_t)(sum - given);
        given = sum;
    }
    while (weights[taps - 1] == 0) taps--;
    return (Filter){first_sample, taps, weights};
}

Filter *make_filters(const Axis *axis, int shift) {
    size_t count = (size_t)axis->count, room = (size_t)most_taps(axis);
    Filter *filters = malloc(count * (sizeof(Filter) + room));
    if (!filters) return NULL;
    int8_t *weights = (int8_t *)(filters + count);
    for (int x = 0; x < axis->count; x++, weights += room) {
        filters[x] = make_filter(axis, shift, axis->reversed ? axis->count - 1 - x : x, weights);
    }
    return filters;
}

// The last group is filled up with copies of the last filter.
static const Filter *filter_at(const Columns *columns, int x) {
    return &columns->filters[x < columns->count ? x : columns->count - 1];
}

// Whether the first taps of every run of `outputs` filters lie within one fetch.
static bool shares_fetches(const Columns *columns, int outputs) {
    for (int x = 0; x < columns->count; x += outputs) {
        int spread = abs(filter_at(columns, x + outputs - 1)->first - filter_at(columns, x)->first);
        if (spread + 16 / outputs > 16) return false;
    }
    return true;
}

// One half of a step: `outputs` filters from x on, each from tap `first_tap` on.
static void fill_half(Step *step, int half, const Columns *columns, int x, int outputs, int first_tap) {
    int taps = 16 / outputs, start = filter_at(columns, x)->first, end = filter_at(columns, x + outputs - 1)->first;
    int lowest = start < end ? start : end;  // a mirrored row runs backwards
    for (int output = 0; output < outputs; output++) {
        const Filter *filter = filter_at(columns, x + output);
        for (int tap = 0; tap < taps && first_tap + tap < filter->taps; tap++) {
            step->pick[half][output * taps + tap] = (uint8_t)(filter->first - lowest + tap);
            step->weights[half][output * taps + tap] = filter->weights[first_tap + tap];
            step->offset[half] = lowest + first_tap;  // without any tap it stays 0, inside the line
        }
    }
}

Step *make_steps(Columns *columns) {
    int halvings = 0, longest = 0;
    while (!shares_fetches(columns, 8 >> halvings)) halvings++;
    for (int x = 0; x < columns->count; x++) {
        if (columns->filters[x].taps > longest) longest = columns->filters[x].taps;
    }
    int outputs = 8 >> halvings, taps = 16 / outputs, groups = (columns->count + GROUP - 1) / GROUP;
    columns->halvings = halvings;
    columns->steps_per_part = (longest + taps - 1) / taps;
    Step *steps = calloc((size_t)groups * (size_t)(columns->steps_per_part << halvings), sizeof(Step)), *step = steps;
    if (!steps) return NULL;
    for (int group = 0; group < groups; group++) {
        for (int x = group * GROUP; x < group * GROUP + GROUP / 2; x += outputs) {
            for (int first_tap = 0; first_tap < longest; first_tap += taps, step++) {
                fill_half(step, 0, columns, x, outputs, first_tap);
                fill_half(step, 1, columns, x + GROUP / 2, outputs, first_tap);
            }
        }
    }
    columns->steps = steps;
    return steps;
}
