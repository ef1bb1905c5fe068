// Which packets of a track some frames need, and where those lie. decode/plan.py does the same for PyAV's loop.
#pragma once

#include "painter.h"

// Of a frame table, as in docs/format.md.
typedef struct __attribute__((packed)) {
    int64_t time;
    uint32_t packet, entry, last, hash;
    uint64_t offset;
    uint32_t size, checksum;
    int64_t pts;
    uint8_t flags;
} Row;

enum { KEYFRAME = 1, DROPPABLE = 2 };

// Some neighbouring rows.
typedef struct {
    int64_t first, count;
    const Row *rows;
} Page;

typedef struct {
    Page *pages;  // in rising order
    size_t num_pages;
} Table;

// A frame, and where it is painted. Without a painter, it is one that a later read is expected to want.
typedef struct {
    int64_t frame;
    Painter *painter;
    uint8_t *pixels;
    bool is_to_hold;  // for a later read, if it passes by
    const Row *row;
    bool is_done, was_painted;  // one that is done without is a copy
} Target;

typedef struct {
    const Row *row;
    int64_t number;  // its frame comes out with this
    size_t range;    // the one that it lies in
    bool was_sent;
} Packet;

// The frames with one entry point.
typedef struct {
    Target *targets;  // by their packets
    size_t num_targets, first_packet, stop_packet;  // the last two are among the plan's
    bool carries_on;                                // from the decoder's position
} Run;

// Bytes of the item that are fetched together.
typedef struct {
    uint64_t offset, size;
} Range;

enum { REMEMBERED_PACKETS = 64 };  // more than a decoder takes in before it gives a frame back

// Where a decoder stands in the run from one entry point.
typedef struct {
    bool is_known, is_drained;
    int64_t entry, next_packet, last_frame;  // the last is the latest that has come out
    int64_t sent[REMEMBERED_PACKETS];
    size_t num_sent;  // in all, so they go round in `sent`
} Position;

typedef struct {
    Target *targets;
    Run *runs;
    Packet *packets;
    Range *ranges;  // in the order in which their packets are sent
    size_t num_targets, num_runs, num_packets, num_ranges;
} Plan;

// Gives each target its row, and sorts them. False if the table lacks one.
bool plan_targets(Plan *plan, const Table *table);

// The rest of the plan, for the targets that are not done. False if the table lacks a row, or memory has run out.
bool plan_runs(Plan *plan, const Table *table, const Position *position);

void plan_free(Plan *plan);
