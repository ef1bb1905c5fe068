#include "decoder.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "ffmpeg.h"

enum { MOST_HELD = 256 };  // a frame that finds no room is simply missing later, and decoded again
static const int64_t NUMBERING_STEP = INT64_C(1) << 32;  // more than a track has packets

struct FFmpeg ffmpeg;

bool ffmpeg_link(const char *library_path) {
    void *library = dlopen(library_path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return false;
#define LOOK_UP(result, name, parameters) \
    if (!(*(void **)&ffmpeg.name = dlsym(library, #name))) return false;
    FFMPEG_FUNCTIONS(LOOK_UP)
    return true;
}

struct Decoder {
    const AVCodec *codec;
    AVCodecParameters *parameters;
    char *options;
    int pixel_format;
    AVCodecContext *context;  // NULL until the first run
    // Added to the numbers of packets, and raised at each flush. Frames can outlast a flush, as HEVC's do, and
    // must not pass for those with the same numbers in the next run, which may be of another video.
    int64_t numbering;
    AVPacket *packet;
    AVFrame *frame, *held[MOST_HELD];
    size_t num_held;
};

Decoder *decoder_new(const char *name, const char *pixel_format, const char *options, uint32_t tag,
                     const uint8_t *extradata, int extradata_size) {
    Decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) return NULL;
    decoder->codec = ffmpeg.avcodec_find_decoder_by_name(name);
    decoder->pixel_format = ffmpeg.av_get_pix_fmt(pixel_format);
    decoder->options = strdup(options);
    decoder->packet = ffmpeg.av_packet_alloc();
    decoder->frame = ffmpeg.av_frame_alloc();
    AVCodecParameters *parameters = decoder->parameters = ffmpeg.avcodec_parameters_alloc();
    if (parameters && extradata_size) {
        parameters->extradata = ffmpeg.av_mallocz((size_t)extradata_size + AV_INPUT_BUFFER_PADDING_SIZE);
    }
    if (!decoder->options || !decoder->packet || !decoder->frame || !parameters ||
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
    decoder_hold_only(decoder, NULL, 0);
    ffmpeg.avcodec_free_context(&decoder->context);
    ffmpeg.avcodec_parameters_free(&decoder->parameters);
    ffmpeg.av_packet_free(&decoder->packet);
    ffmpeg.av_frame_free(&decoder->frame);
    free(decoder->options);
    free(decoder);
}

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

static bool contains(const int64_t *numbers, size_t count, int64_t number) {
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == number) return true;
    }
    return false;
}

void decoder_hold_only(Decoder *decoder, const int64_t *numbers, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < decoder->num_held; i++) {
        if (contains(numbers, count, decoder->held[i]->pts)) decoder->held[kept++] = decoder->held[i];
        else ffmpeg.av_frame_free(&decoder->held[i]);
    }
    decoder->num_held = kept;
}

bool decoder_holds(const Decoder *decoder, int64_t number) {
    for (size_t i = 0; i < decoder->num_held; i++) {
        if (decoder->held[i]->pts == number) return true;
    }
    return false;
}

static void hold(Decoder *decoder, const AVFrame *frame) {
    if (decoder->num_held == MOST_HELD || decoder_holds(decoder, frame->pts)) return;
    AVFrame *reference = ffmpeg.av_frame_clone(frame);
    if (reference) decoder->held[decoder->num_held++] = reference;
}

static int compare_to_target(const void *number, const void *target) {
    int64_t a = *(const int64_t *)number, b = ((const Target *)target)->number;
    return (a > b) - (a < b);
}

// Paints the frame wherever the run is waiting for it. False if it cannot.
static bool deliver(const Decoder *decoder, const AVFrame *frame, Run *run, size_t *waiting) {
    Target *target = bsearch(&frame->pts, run->targets, run->num_targets, sizeof(Target), compare_to_target);
    if (!target || target->done) return true;
    while (target > run->targets && target[-1].number == frame->pts) target--;
    Picture picture = {
        .planes = {frame->data[0], frame->data[1], frame->data[2]},
        .strides = {frame->linesize[0], frame->linesize[1], frame->linesize[2]},
        .matrix = frame->colorspace,
        .range = frame->color_range,
        .interlaced = frame->flags & AV_FRAME_FLAG_INTERLACED,
    };
    for (; target < run->targets + run->num_targets && target->number == frame->pts; target++) {
        const Layout *layout = painter_layout(target->painter);
        bool as_expected =
            frame->format == decoder->pixel_format && frame->height == layout->height && frame->width == layout->width;
        if (!as_expected || !paint(target->painter, &picture, target->pixels)) return false;
        target->done = true;
        --*waiting;
    }
    return true;
}

static void send(Decoder *decoder, const Packet *packet) {
    // FFmpeg copies a packet that it does not own, and adds the zeros that decoders read past the end.
    decoder->packet->data = packet->data;
    decoder->packet->size = packet->size;
    decoder->packet->pts = decoder->numbering + packet->number;
    decoder->packet->flags = packet->keyframe ? AV_PKT_FLAG_KEY : 0;
    // Errors are ignored, as by a player. What counts is whether the wanted frames arrive.
    ffmpeg.avcodec_send_packet(decoder->context, decoder->packet);
}

Outcome decoder_run(Decoder *decoder, Run *run) {
    if (run->start == REOPEN || !decoder->context) {
        if (!reopen(decoder)) return UNSUITABLE;
    } else if (run->start == FLUSH) {
        ffmpeg.avcodec_flush_buffers(decoder->context);
        decoder->numbering = (decoder->numbering + NUMBERING_STEP) % (NUMBERING_STEP << 24);
    }
    size_t waiting = run->num_targets;
    for (size_t i = 0; i < decoder->num_held; i++) {
        if (!deliver(decoder, decoder->held[i], run, &waiting)) return UNSUITABLE;
    }
    while (waiting) {
        AVFrame *frame = decoder->frame;
        if (ffmpeg.avcodec_receive_frame(decoder->context, frame) >= 0) {
            frame->pts = frame->pts < decoder->numbering ? -1 : frame->pts - decoder->numbering;
            bool suitable = deliver(decoder, frame, run, &waiting);
            if (contains(run->keep, run->num_keep, frame->pts)) hold(decoder, frame);
            ffmpeg.av_frame_unref(frame);
            if (!suitable) return UNSUITABLE;
        } else if (run->sent < run->num_packets) {
            send(decoder, &run->packets[run->sent++]);
        } else if (!run->drained) {
            run->drained = true;
            ffmpeg.avcodec_send_packet(decoder->context, NULL);
        } else {
            break;
        }
    }
    return DECODED;
}
