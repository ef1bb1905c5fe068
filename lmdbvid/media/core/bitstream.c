#include "bitstream.h"

#include <string.h>

enum { X264_NOTE_WITHIN_BYTES = 4096 };

Framing framing_of(const char *decoder_name, const uint8_t *extradata, size_t extradata_size) {
    Framing framing = {!strcmp(decoder_name, "h264") ? H264 : !strcmp(decoder_name, "hevc") ? HEVC : OTHER_CODEC, 0};
    size_t at = framing.codec == H264 ? 4 : 21;  // in extradata as MP4 has it, which begins with 1
    if (extradata_size > at && extradata[0] == 1) framing.length_bytes = (extradata[at] & 3u) + 1;
    return framing;
}

// The place just after the first `text` from `start` on, or else `size`. It looks for the last byte first.
static size_t after(const char *text, size_t length, const uint8_t *bytes, size_t start, size_t size) {
    for (size_t last = start + length - 1; last < size; last++) {
        const uint8_t *found = memchr(bytes + last, text[length - 1], size - last);
        if (!found) break;
        last = (size_t)(found - bytes);
        if (!memcmp(found + 1 - length, text, length)) return last + 1;
    }
    return size;
}

static bool unit_changes_parameters(Framing framing, uint8_t header, const uint8_t *packet, size_t size,
                                    bool is_first) {
    if (framing.codec == HEVC) return (header >> 1 & 63) >= 32 && (header >> 1 & 63) <= 34;
    int type = header & 31;
    if (type != 6 || is_first) return type == 7 || type == 8;  // the first packet's note is among the options
    size = size < X264_NOTE_WITHIN_BYTES ? size : X264_NOTE_WITHIN_BYTES;
    return after("x264 - core", 11, packet, 0, size) < size;
}

bool changes_parameters(Framing framing, const uint8_t *packet, size_t size, bool is_first) {
    if (framing.codec == OTHER_CODEC) return false;
    for (size_t start = 0, length = 0;; start += length) {
        start = framing.length_bytes ? start + framing.length_bytes : after("\0\0\1", 3, packet, start, size);
        if (start >= size) return false;
        if (unit_changes_parameters(framing, packet[start], packet, size, is_first)) return true;
        length = 0;
        for (size_t i = start - framing.length_bytes; i < start; i++) length = length << 8 | packet[i];
    }
}
