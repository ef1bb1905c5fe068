#include "decoder.h"

#include <stdlib.h>
#include <string.h>

#include "bitstream.h"
#include "checksums.h"
#include "ffmpeg.h"

enum { MOST_HELD = 256 };  // a frame that finds no room is simply missing later, and decoded again
static const int64_t NUMBERING_STEP = INT64_C(1) << 32;  // more than a track has packets

struct FFmpeg ffmpeg;

bool ffmpeg_link(const char *library_path) {
    void *library = loaded_library(library_path);
    struct FFmpeg *functions = &ffmpeg;
    FFMPEG_FUNCTIONS(LOOK_UP)
    return true;
}

struct Decoder {
    const AVCodec *codec;
    AVCodecParameters *parameters;
    char *options;
    int pixel_format;
    Framing framing;
    AVCodecContext *context;  // NULL until the first run
    bool flush_resets;        // whether a flush would make it as new
    Position position;
    // Added to the numbers of packets, and raised at each flush. Frames can outlast a flush, as HEVC's do, and
    // must not pass for those with the same numbers in the next run, which may be of another video.
    int64_t numbering;
    AVPacket *packet;
    AVFrame *frame, *held[MOST_HELD];
    void *hash_state;
    size_t num_held;
};

Decoder *decoder_new(const char *name, const char *pixel_format, const char *options, uint32_t tag,
                     const uint8_t *extradata, int extradata_size) {
    Decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) return NULL;
    decoder->codec = ffmpeg.avcodec_find_decoder_by_name(name);
    decoder->pixel_format = ffmpeg.av_get_pix_fmt(pixel_format);
    decoder->options = strdup(options);
    decoder->framing = framing_of(name, extradata, (size_t)extradata_size);
    decoder->hash_state = xxh3.new_state();
    decoder->packet = ffmpeg.av_packet_alloc();
    decoder->frame = ffmpeg.av_frame_alloc();
    AVCodecParameters *parameters = decoder->parameters = ffmpeg.avcodec_parameters_alloc();
    if (parameters && extradata_size) {
        parameters->extradata = ffmpeg.av_mallocz((size_t)extradata_size + AV_INPUT_BUFFER_PADDING_SIZE);
    }
    if (!decoder->options || !decoder->hash_state || !decoder->packet || !decoder->frame || !parameters ||
        (extradata_size && !parameters->extradata)) {
        decoder_free(decoder);
        return NULL;
    }
    if (extradata_size) memcpy(parameters->extradata, extradata, (size_t)extradata_size);
    parameters->extradata_size = extradata_size;
    parameters->codec_tag = tag;
    return decoder;
}

void decoder_free(Decoder *decoder) {
    decoder_forget(decoder);
    ffmpeg.avcodec_free_context(&decoder->context);
    ffmpeg.avcodec_parameters_free(&decoder->parameters);
    ffmpeg.av_packet_free(&decoder->packet);
    ffmpeg.av_frame_free(&decoder->frame);
    xxh3.free_state(decoder->hash_state);
    free(decoder->options);
    free(decoder);
}

void decoder_forget(Decoder *decoder) {
    while (decoder->num_held) ffmpeg.av_frame_free(&decoder->held[--decoder->num_held]);
    decoder->position.is_known = false;
}

size_t decoder_num_held(const Decoder *decoder) { return decoder->num_held; }

static bool reopen(Decoder *decoder) {
    ffmpeg.avcodec_free_context(&decoder->context);
    if (!decoder->codec || !(decoder->context = ffmpeg.avcodec_alloc_context3(decoder->codec))) return false;
    decoder->parameters->codec_type = decoder->codec->type;
    decoder->parameters->codec_id = decoder->codec->id;
    if (ffmpeg.avcodec_parameters_to_context(decoder->context, decoder->parameters) >= 0 &&
        ffmpeg.av_set_options_string(decoder->context, decoder->options, "=", ",") >= 0 &&
        ffmpeg.avcodec_open2(decoder->context, decoder->codec, NULL) >= 0) {
        return true;
    }
    ffmpeg.avcodec_free_context(&decoder->context);
    return false;
}

// As docs/format.md defines it, for a planar frame.
static uint32_t hash_of(const Decoder *decoder, const char *prefix, const AVFrame *frame, const Layout *layout) {
    xxh3.reset(decoder->hash_state);
    xxh3.update(decoder->hash_state, prefix, strlen(prefix));
    for (int plane = 0; plane < layout->planes; plane++) {
        ptrdiff_t rows = plane_rows(layout, plane, layout->height);
        ptrdiff_t row_bytes = plane_row_bytes(layout, plane, layout->width);
        for (ptrdiff_t row = 0; row < rows; row++) {
            xxh3.update(decoder->hash_state, frame->data[plane] + row * frame->linesize[plane], (size_t)row_bytes);
        }
    }
    return (uint32_t)xxh3.digest(decoder->hash_state);
}

// Paints the frame for `target`, and for those after it that have the same packet. False if it cannot.
static bool deliver(Decoder *decoder, Read *read, const AVFrame *frame, Target *target) {
    Picture picture = {
        .planes = {frame->data[0], frame->data[1], frame->data[2]},
        .strides = {frame->linesize[0], frame->linesize[1], frame->linesize[2]},
        .matrix = frame->colorspace,
        .range = frame->color_range,
        .interlaced = frame->flags & AV_FRAME_FLAG_INTERLACED,
    };
    const Target *previous = NULL, *end = read->plan.targets + read->plan.num_targets;
    for (const Row *row = target->row; target < end && target->row == row; target++) {
        if (!target->painter || target->is_done) continue;
        const Layout *layout = painter_layout(target->painter);
        if (frame->format != decoder->pixel_format || frame->height != layout->height ||
            frame->width != layout->width) {
            return false;
        }
        if (!previous && read->hash_prefix && hash_of(decoder, read->hash_prefix, frame, layout) != row->hash) {
            return false;
        }
        if (previous && previous->painter == target->painter) {
            memmove(target->pixels, previous->pixels, painter_out_bytes(target->painter));
        } else {
            if (!paint(target->painter, &picture, target->pixels)) return false;
            target->was_painted = true;
        }
        target->is_done = true;
        read->waiting--;
        previous = target;
    }
    return true;
}

static bool is_to_hold(const Read *read, const Target *target) {
    const Target *end = read->plan.targets + read->plan.num_targets;
    for (const Row *row = target->row; target < end && target->row == row; target++) {
        if (target->is_to_hold) return true;
    }
    return false;
}

// The first that waits for this packet's frame, or NULL. They are in the order of their packets.
static Target *target_of(Target *targets, size_t count, int64_t packet) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (targets[middle].row->packet < packet) low = middle + 1;
        else high = middle;
    }
    return low < count && targets[low].row->packet == packet ? &targets[low] : NULL;
}

bool decoder_begin(Decoder *decoder, Read *read, const Table *table) {
    Plan *plan = &read->plan;
    if (!plan_targets(plan, table)) return false;
    bool painted = true;
    size_t still_held = 0;
    for (size_t i = 0; i < decoder->num_held; i++) {
        AVFrame *frame = decoder->held[i];
        Target *target = plan->targets, *end = target + plan->num_targets;
        while (target < end && target->row->packet != frame->pts) target++;
        if (target < end) painted = painted && deliver(decoder, read, frame, target);
        if (target < end && is_to_hold(read, target)) decoder->held[still_held++] = frame;
        else ffmpeg.av_frame_free(&frame);
    }
    decoder->num_held = still_held;
    read->waiting = 0;
    return painted && plan_runs(plan, table, &decoder->position);
}

static void hold(Decoder *decoder, const AVFrame *frame) {
    for (size_t i = 0; i < decoder->num_held; i++) {
        if (decoder->held[i]->pts == frame->pts) return;
    }
    AVFrame *reference = decoder->num_held < MOST_HELD ? ffmpeg.av_frame_clone(frame) : NULL;
    if (reference) decoder->held[decoder->num_held++] = reference;
}

// So that the run decodes as it did for the packer.
static bool begin_run(Decoder *decoder, Read *read, const Run *run) {
    read->packet = run->first_packet;
    for (size_t i = 0; i < run->num_targets; i++) read->waiting += run->targets[i].painter && !run->targets[i].is_done;
    if (run->carries_on) return true;
    decoder->position = (Position){.is_known = true, .entry = run->targets->row->entry, .last_frame = -1};
    bool is_at_keyframe =
        run->first_packet < run->stop_packet && read->plan.packets[run->first_packet].row->flags & KEYFRAME;
    if (decoder->context && decoder->flush_resets && read->resets != NEVER && is_at_keyframe) {
        ffmpeg.avcodec_flush_buffers(decoder->context);
        decoder->numbering = (decoder->numbering + NUMBERING_STEP) % (NUMBERING_STEP << 24);
        return true;
    }
    decoder->flush_resets = read->resets != NEVER;
    read->openings++;
    return reopen(decoder);
}

// False if it is not as it was written.
static bool send(Decoder *decoder, const Read *read, Packet *packet, const uint8_t *range) {
    const uint8_t *bytes = range + (packet->row->offset - read->plan.ranges[packet->range].offset);
    if ((uint32_t)xxh3.of(bytes, packet->row->size) != packet->row->checksum) return false;
    if (decoder->flush_resets && read->resets == WITHOUT_PARAMETER_SETS) {
        decoder->flush_resets = !changes_parameters(decoder->framing, bytes, packet->row->size, packet->number == 0);
    }
    // FFmpeg copies a packet that it does not own, and adds the zeros that decoders read past the end.
    decoder->packet->data = bytes;
    decoder->packet->size = (int)packet->row->size;
    decoder->packet->pts = decoder->numbering + packet->number;
    decoder->packet->flags = packet->row->flags & KEYFRAME ? AV_PKT_FLAG_KEY : 0;
    // Errors are ignored, as by a player. What counts is whether the wanted frames arrive.
    ffmpeg.avcodec_send_packet(decoder->context, decoder->packet);
    Position *position = &decoder->position;
    position->sent[position->num_sent++ % REMEMBERED_PACKETS] = packet->number;
    position->next_packet = packet->number + 1;
    packet->was_sent = true;
    return true;
}

static bool take_frame(Decoder *decoder, Read *read, const Run *run) {
    AVFrame *frame = decoder->frame;
    frame->pts = frame->pts < decoder->numbering ? -1 : frame->pts - decoder->numbering;
    Target *target = target_of(run->targets, run->num_targets, frame->pts);
    bool suitable = !target || deliver(decoder, read, frame, target);
    if (target && target->frame > decoder->position.last_frame) decoder->position.last_frame = target->frame;
    if (target && is_to_hold(read, target)) hold(decoder, frame);
    ffmpeg.av_frame_unref(frame);
    return suitable;
}

static Outcome feed(Decoder *decoder, Read *read, size_t range, const uint8_t *bytes) {
    for (const Plan *plan = &read->plan; read->run < plan->num_runs; read->run++) {
        const Run *run = &plan->runs[read->run];
        if (!read->waiting && !begin_run(decoder, read, run)) return FAILED;
        while (read->waiting) {
            if (ffmpeg.avcodec_receive_frame(decoder->context, decoder->frame) >= 0) {
                if (!take_frame(decoder, read, run)) return FAILED;
            } else if (decoder->position.is_drained) {
                return FAILED;
            } else if (read->packet == run->stop_packet) {
                decoder->position.is_drained = true;
                ffmpeg.avcodec_send_packet(decoder->context, NULL);
            } else if (plan->packets[read->packet].range != range) {
                return WANTS_MORE;
            } else if (!send(decoder, read, &plan->packets[read->packet++], bytes)) {
                return FAILED;
            }
        }
    }
    return FINISHED;
}

Outcome decoder_feed(Decoder *decoder, Read *read, const uint8_t *bytes, size_t size) {
    size_t range = read->range++;
    bool is_whole = range >= read->plan.num_ranges || size == read->plan.ranges[range].size;
    Outcome outcome = is_whole && (decoder->context || !read->waiting) ? feed(decoder, read, range, bytes) : FAILED;
    if (outcome == FAILED) decoder_forget(decoder);
    return outcome;
}
