// Carries out a plan with one of FFmpeg's decoders: checks the packets, decodes them, and paints the wanted frames.
// It never needs the GIL. Whatever goes wrong, it only says so: decode/plain.py then finds out what.
#pragma once

#include "plan.h"

typedef struct Decoder Decoder;

// `options` are the context's and the codec's, as "name=value,name=value". NULL if memory has run out.
Decoder *decoder_new(const char *name, const char *pixel_format, const char *options, uint32_t tag,
                     const uint8_t *extradata, int extradata_size);
void decoder_free(Decoder *decoder);

// When a flush makes the decoder as new, after it has had packets of a track.
typedef enum { NEVER, WITHOUT_PARAMETER_SETS, ALWAYS } Resets;

// One plan on its way through a decoder.
typedef struct {
    Plan plan;
    int resets;
    const char *hash_prefix;    // if frames are to be compared with their hashes
    size_t run, packet, range;  // the next of each
    size_t waiting;             // targets of the run, if it has begun
    int openings;               // of FFmpeg's decoder
} Read;

// Completes the plan, which has its targets. Those that the decoder holds are painted at once.
bool decoder_begin(Decoder *decoder, Read *read, const Table *table);

typedef enum { WANTS_MORE, FINISHED, FAILED } Outcome;

// Takes the bytes of the plan's next range. It stops as soon as all targets are painted, and a later read of the
// same track can carry on from there.
Outcome decoder_feed(Decoder *decoder, Read *read, const uint8_t *bytes, size_t size);

// Lets go of its position, and of the frames that it holds.
void decoder_forget(Decoder *decoder);

size_t decoder_num_held(const Decoder *decoder);
