#include "huffman.h"

enum { SIXTEEN_ZEROS = 0xF0, END_OF_BLOCK = 64 };

// `bits` has those after the code at its top. A value that begins with a zero bit is negative.
static Token make_token(bool is_dc, unsigned length, unsigned symbol, uint64_t bits) {
    unsigned size = symbol & 15, coefficients = (symbol >> 4) + 1;
    if (size == 0 && !is_dc && symbol != SIXTEEN_ZEROS) coefficients = END_OF_BLOCK;
    uint32_t value = (uint32_t)(bits >> 1 >> (63 - size)), is_negative = (uint32_t)(~bits >> 63);
    value -= (is_negative << size) - is_negative;
    return (length + size) | coefficients << 8 | value << 16;
}

// All entries that begin with one code.
static void fill(Token *entries, bool is_dc, unsigned length, unsigned symbol) {
    unsigned spare_bits = LOOKUP_BITS - length, size = symbol & 15;
    if (size > spare_bits) {
        for (unsigned i = 0; i < 1u << spare_bits; i++) entries[i] = length << 8 | symbol << 16;
        return;
    }
    for (uint64_t value = 0; value < 1u << size; value++) {
        Token token = make_token(is_dc, length, symbol, value << (63 - size) << 1);
        for (unsigned i = 0; i < 1u << (spare_bits - size); i++) *entries++ = token;
    }
}

bool huffman_prepare(Huffman *huffman, const uint8_t *table, bool is_dc) {
    *huffman = (Huffman){.symbols = table + 16, .is_dc = is_dc};
    uint32_t code = 0;
    int32_t number = 0;
    for (unsigned length = 1; length <= 16; length++, code *= 2) {
        if (code + table[length - 1] >= 1u << length) return false;  // no code is all ones
        huffman->firsts[length] = number - (int32_t)code;
        for (int i = 0; i < table[length - 1]; i++, code++) {
            unsigned symbol = huffman->symbols[number++];
            if (is_dc && symbol > 15) return false;
            if (length <= LOOKUP_BITS) fill(huffman->tokens + (code << (LOOKUP_BITS - length)), is_dc, length, symbol);
        }
        huffman->ends[length] = code << (16 - length);
    }
    return true;
}

Token huffman_long_token(Huffman *huffman, uint64_t bits) {
    Token entry = huffman->tokens[bits >> (64 - LOOKUP_BITS)];
    unsigned length = entry >> 8 & 0xFF, symbol = entry >> 16;
    if (!entry) {
        length = LOOKUP_BITS + 1;
        for (int shorter = LOOKUP_BITS + 1; shorter <= 16; shorter++) length += bits >> 48 >= huffman->ends[shorter];
        symbol = length > 16 ? 15 : huffman->symbols[huffman->firsts[length] + (int32_t)(bits >> (64 - length))];
    }
    if ((symbol & 15) > LARGEST_SIZE) {
        huffman->met_bad_code = true;
        return END_OF_BLOCK << 8;
    }
    return make_token(huffman->is_dc, length, symbol, bits << length);
}
