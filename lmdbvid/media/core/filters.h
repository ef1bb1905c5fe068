// The weights of a resize, along one axis.
#pragma once

#include <stdbool.h>

#include "rows.h"

typedef enum { BILINEAR, BICUBIC, LANCZOS } Kernel;

// `length` pixels from `start` on become `count`.
typedef struct {
    int start, length, count;
    bool reversed;
    Kernel kernel;
} Axis;

// Whether weights in 1/64 can still stand for its filters. They can up to a 100-fold bilinear shrink.
bool axis_is_supported(const Axis *axis);

// A filter for each output, in one allocation to free. They count in the samples of a plane that has one for
// every (1 << shift) pixels, from the sample that the axis starts in.
Filter *make_filters(const Axis *axis, int shift);

// Completes `columns`, whose filters and count are set, and returns the steps to free.
Step *make_steps(Columns *columns);
