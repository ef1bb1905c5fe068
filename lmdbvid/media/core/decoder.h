// Runs packets through one of FFmpeg's decoders, and paints the wanted frames. It never needs the GIL.
//
// decode/plain.py does the same through PyAV, and decode/feed.py describes the contract of both.
#pragma once

#include "painter.h"

typedef struct {
    const uint8_t *data;
    int size;
    bool keyframe;
    int64_t number;  // its frame comes out with this
} Packet;

typedef struct {
    int64_t number;  // several targets may want one frame
    Painter *painter;
    uint8_t *pixels;
    bool done;
} Target;

typedef enum { CARRY_ON, FLUSH, REOPEN } Start;

typedef struct {
    Start start;
    Packet *packets;
    Target *targets;  // sorted by number
    int64_t *keep;    // the frames to hold for later runs
    size_t num_packets, num_targets, num_keep;
    size_t sent;   // the results: how many of the packets it took,
    bool drained;  // and whether the decoder was then told that no more would come
} Run;

typedef enum { DECODED, UNSUITABLE } Outcome;

typedef struct Decoder Decoder;

// `options` are the context's and the codec's, as "name=value,name=value". NULL if memory has run out.
Decoder *decoder_new(const char *name, const char *pixel_format, const char *options, uint32_t tag,
                     const uint8_t *extradata, int extradata_size);
void decoder_free(Decoder *decoder);

// Stops as soon as all targets are done. UNSUITABLE if the decoder does not open, or a frame is not one
// that its painter takes.
Outcome decoder_run(Decoder *decoder, Run *run);

// Lets go of the held frames, except for these.
void decoder_hold_only(Decoder *decoder, const int64_t *numbers, size_t count);
bool decoder_holds(const Decoder *decoder, int64_t number);
