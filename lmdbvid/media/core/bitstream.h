// The one thing that the core reads of H.264 and HEVC itself. `changes_parameters` of bitstream.py is its twin.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    enum { OTHER_CODEC, H264, HEVC } codec;
    size_t length_bytes;  // before each unit of a packet; 0 if a start code is there instead
} Framing;

Framing framing_of(const char *decoder_name, const uint8_t *extradata, size_t extradata_size);

// Whether the packet tells a decoder something that it still goes by after a flush.
bool changes_parameters(Framing framing, const uint8_t *packet, size_t size, bool is_first);
