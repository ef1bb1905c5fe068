// The Huffman codes of a JPEG. Each stands for a run of zeros and the size of a value, whose bits follow the code.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    LOOKUP_BITS = 11,
    LARGEST_SIZE = 11,  // of a value, in 8-bit JPEGs
    LONGEST_TOKEN_BITS = 16 + LARGEST_SIZE,
};

// A code with its value: how many bits they take, how many coefficients they stand for, and the last of those.
// The end of a block stands for 64.
typedef uint32_t Token;

static inline unsigned token_bits(Token token) { return token & 0xFF; }
static inline unsigned token_coefficients(Token token) { return token >> 8 & 0xFF; }
static inline int16_t token_value(Token token) { return (int16_t)(token >> 16); }

typedef struct {
    // By the next bits. Where those are too few for a token, it has 0 bits, and the length and symbol of the code
    // if they are enough for that.
    Token tokens[1 << LOOKUP_BITS];
    uint32_t ends[17];    // by length, the first 16 bits that are past all codes of that length
    int32_t firsts[17];  // by length, what to add to a code for the number of its symbol
    const uint8_t *symbols;
    bool is_dc, met_bad_code;
} Huffman;

// From 16 counts of codes by length, and their symbols. False for a table that libjpeg refuses.
bool huffman_prepare(Huffman *huffman, const uint8_t *table, bool is_dc);

// For what `tokens` lacks. A code that is not in the table ends the block, and sets `met_bad_code`.
Token huffman_long_token(Huffman *huffman, uint64_t bits);

// `bits` has the next bits at its top.
static inline Token huffman_token(Huffman *huffman, uint64_t bits) {
    Token token = huffman->tokens[bits >> (64 - LOOKUP_BITS)];
    return __builtin_expect(token_bits(token) != 0, 1) ? token : huffman_long_token(huffman, bits);
}

// At least 57 bits from this position on, which is enough for two tokens. It reads 8 bytes.
static inline uint64_t peek_bits(const uint8_t *bytes, size_t position) {
    uint64_t eight;
    memcpy(&eight, bytes + position / 8, 8);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    eight = __builtin_bswap64(eight);
#endif
    return eight << position % 8;
}
