// The little of FFmpeg that the core uses, found at run time in the libraries that PyAV has loaded.
//
// PyAV's wheel has no headers, so the leading fields of four public structs are declared here. They are fixed
// within a major version. reading/compiled.py lists the versions that they hold for, and tests them before any use.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "linking.h"

enum { AV_PKT_FLAG_KEY = 1, AV_FRAME_FLAG_INTERLACED = 8, AV_INPUT_BUFFER_PADDING_SIZE = 64 };

typedef struct {
    const char *name, *long_name;
    int type, id;
} AVCodec;

typedef struct {
    int codec_type, codec_id;
    uint32_t codec_tag;
    uint8_t *extradata;
    int extradata_size;
} AVCodecParameters;

typedef struct {
    void *buf;
    int64_t pts, dts;
    const uint8_t *data;
    int size, stream_index, flags;
} AVPacket;

typedef struct {
    uint8_t *data[8];
    int linesize[8];
    uint8_t **extended_data;
    int width, height, nb_samples, format, pict_type, sample_aspect_ratio[2];
    int64_t pts, pkt_dts;
    int time_base[2], quality;
    void *opaque;
    int repeat_pict, sample_rate;
    void *buf[8], *extended_buf;
    int nb_extended_buf;
    void *side_data;
    int nb_side_data, flags, color_range, color_primaries, color_trc, colorspace;
} AVFrame;

typedef struct AVCodecContext AVCodecContext;

#define FFMPEG_FUNCTIONS(X)                                                              \
    X(unsigned, avcodec_version, (void))                                                 \
    X(const AVCodec *, avcodec_find_decoder_by_name, (const char *))                     \
    X(AVCodecContext *, avcodec_alloc_context3, (const AVCodec *))                       \
    X(AVCodecParameters *, avcodec_parameters_alloc, (void))                             \
    X(void, avcodec_parameters_free, (AVCodecParameters **))                             \
    X(int, avcodec_parameters_to_context, (AVCodecContext *, const AVCodecParameters *)) \
    X(int, avcodec_open2, (AVCodecContext *, const AVCodec *, void *))                   \
    X(void, avcodec_free_context, (AVCodecContext **))                                   \
    X(int, avcodec_send_packet, (AVCodecContext *, const AVPacket *))                    \
    X(int, avcodec_receive_frame, (AVCodecContext *, AVFrame *))                         \
    X(void, avcodec_flush_buffers, (AVCodecContext *))                                   \
    X(AVPacket *, av_packet_alloc, (void))                                               \
    X(void, av_packet_free, (AVPacket **))                                               \
    X(AVFrame *, av_frame_alloc, (void))                                                 \
    X(AVFrame *, av_frame_clone, (const AVFrame *))                                      \
    X(void, av_frame_unref, (AVFrame *))                                                 \
    X(void, av_frame_free, (AVFrame **))                                                 \
    X(void *, av_mallocz, (size_t))                                                      \
    X(int, av_get_pix_fmt, (const char *))                                               \
    X(int, av_set_options_string, (void *, const char *, const char *, const char *))

extern struct FFmpeg {
    FFMPEG_FUNCTIONS(DECLARE)
} ffmpeg;

bool ffmpeg_link(const char *library_path);
