#include "plan.h"

#include <stdlib.h>

enum {
    GAP_BYTES = 64 << 10,   // unwanted packets up to this size are read over, which beats a second read
    RANGE_BYTES = 4 << 20,  // packets are fetched together up to this size
};

static int compare_to_page(const void *number, const void *page) {
    int64_t place = *(const int64_t *)number - ((const Page *)page)->first;
    return place < 0 ? -1 : place >= ((const Page *)page)->count;
}

static const Row *row_at(const Table *table, int64_t number) {
    const Page *page = bsearch(&number, table->pages, table->num_pages, sizeof(Page), compare_to_page);
    return page ? &page->rows[number - page->first] : NULL;
}

// Those with the same painter end up side by side, so that all but the first can be copies.
static int compare_targets(const void *first, const void *second) {
    const Target *a = first, *b = second;
    if (a->row->entry != b->row->entry) return a->row->entry < b->row->entry ? -1 : 1;
    if (a->row->packet != b->row->packet) return a->row->packet < b->row->packet ? -1 : 1;
    return ((uintptr_t)a->painter > (uintptr_t)b->painter) - ((uintptr_t)a->painter < (uintptr_t)b->painter);
}

bool plan_targets(Plan *plan, const Table *table) {
    for (Target *target = plan->targets; target < plan->targets + plan->num_targets; target++) {
        if (!(target->row = row_at(table, target->frame))) return false;
    }
    qsort(plan->targets, plan->num_targets, sizeof(Target), compare_targets);
    return true;
}

static bool is_waited_for(const Target *target) { return target->painter && !target->is_done; }

static bool is_still_to_come(const Target *target, const Position *position) {
    if (target->row->entry != position->entry || target->frame <= position->last_frame) return false;
    for (size_t i = 0; i < position->num_sent && i < REMEMBERED_PACKETS; i++) {
        if (position->sent[i] == target->row->packet) return true;
    }
    return target->row->packet >= position->next_packet && !position->is_drained;
}

// Room for one more in an array that doubles, whenever its count reaches a power of two.
static bool make_room(void **array, size_t count, size_t item_bytes) {
    enum { FEWEST = 64 };
    if (count && (count < FEWEST || count & (count - 1))) return true;
    void *larger = realloc(*array, (count ? 2 * count : FEWEST) * item_bytes);
    if (larger) *array = larger;
    return larger != NULL;
}

static bool add_packet(Plan *plan, const Row *row, int64_t number) {
    if (row->size > INT32_MAX / 2 || row->offset > INT64_MAX / 2) return false;
    Range *last = plan->num_ranges ? &plan->ranges[plan->num_ranges - 1] : NULL;
    uint64_t end = row->offset + row->size;
    if (last && row->offset - (last->offset + last->size) <= GAP_BYTES && end - last->offset <= RANGE_BYTES) {
        last->size = end - last->offset;
    } else {
        if (!make_room((void **)&plan->ranges, plan->num_ranges, sizeof(Range))) return false;
        plan->ranges[plan->num_ranges++] = (Range){row->offset, row->size};
    }
    if (!make_room((void **)&plan->packets, plan->num_packets, sizeof(Packet))) return false;
    plan->packets[plan->num_packets++] = (Packet){row, number, plan->num_ranges - 1, false};
    return true;
}

// The packets of expected frames go along. They push the wanted ones out, with no need to drain the decoder.
static bool add_run(Plan *plan, const Table *table, const Position *position, Target *targets, size_t count) {
    bool is_needed = false, carries_on = position->is_known && plan->num_runs == 0;
    int64_t stop = 0;
    for (const Target *target = targets; target < targets + count; target++) {
        if (target->row->last >= stop) stop = (int64_t)target->row->last + 1;
        is_needed |= is_waited_for(target);
        carries_on = carries_on && (!is_waited_for(target) || is_still_to_come(target, position));
    }
    if (!is_needed) return true;
    if (!make_room((void **)&plan->runs, plan->num_runs, sizeof(Run))) return false;
    size_t first_packet = plan->num_packets;
    const Target *next = targets, *end = targets + count;
    for (int64_t number = carries_on ? position->next_packet : targets->row->entry; number < stop; number++) {
        const Row *row = row_at(table, number);
        if (!row) return false;
        while (next < end && next->row->packet < number) next++;
        bool is_wanted = next < end && next->row->packet == number;
        if ((is_wanted || !(row->flags & DROPPABLE)) && !add_packet(plan, row, number)) return false;
    }
    plan->runs[plan->num_runs++] = (Run){targets, count, first_packet, plan->num_packets, carries_on};
    return true;
}

bool plan_runs(Plan *plan, const Table *table, const Position *position) {
    for (Target *first = plan->targets, *stop = first, *end = first + plan->num_targets; first < end; first = stop) {
        while (stop < end && stop->row->entry == first->row->entry) stop++;
        if (!add_run(plan, table, position, first, (size_t)(stop - first))) return false;
    }
    return true;
}

void plan_free(Plan *plan) {
    free(plan->targets);
    free(plan->runs);
    free(plan->packets);
    free(plan->ranges);
}
