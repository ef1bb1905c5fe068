#include "tone_map.h"

enum { STEP = 1 << TONE_STEP_BITS, RED = TONE_SIDE * TONE_SIDE, GREEN = TONE_SIDE, BLUE = 1 };

// The two corners of a cell that lie between its first and its last, and the weights of all four.
typedef struct {
    uint16_t second, third;
    uint8_t weights[4];
} Tetrahedron;

// By a colour's place within its cell.
static Tetrahedron tetrahedra[STEP][STEP][STEP];

__attribute__((constructor)) static void fill_tetrahedra(void) {
    for (int red = 0; red < STEP; red++) {
        for (int green = 0; green < STEP; green++) {
            for (int blue = 0; blue < STEP; blue++) {
                int most = red > green ? red : green, least = red < green ? red : green;
                most = most > blue ? most : blue;
                least = least < blue ? least : blue;
                int middle = red + green + blue - most - least;
                // Where two are equal, the corner that depends on the choice has no weight.
                int first_axis = most == red ? RED : most == green ? GREEN : BLUE;
                int last_axis = least == blue ? BLUE : least == green ? GREEN : RED;
                tetrahedra[red][green][blue] = (Tetrahedron){
                    (uint16_t)first_axis,
                    (uint16_t)(RED + GREEN + BLUE - last_axis),
                    {(uint8_t)(STEP - most), (uint8_t)(most - middle), (uint8_t)(middle - least), (uint8_t)least}};
            }
        }
    }
}

void tone_map(const uint64_t nodes[TONE_NODES], uint8_t *rgb, size_t num_pixels) {
    const uint64_t halves = 0x000100010001 * (STEP / 2);
    for (; num_pixels--; rgb += 3) {
        unsigned red = rgb[0], green = rgb[1], blue = rgb[2];
        const Tetrahedron *around = &tetrahedra[red % STEP][green % STEP][blue % STEP];
        const uint64_t *cell = nodes + red / STEP * RED + green / STEP * GREEN + blue / STEP * BLUE;
        uint64_t sums = halves + cell[0] * around->weights[0] + cell[around->second] * around->weights[1] +
                        cell[around->third] * around->weights[2] + cell[RED + GREEN + BLUE] * around->weights[3];
        for (int channel = 0; channel < 3; channel++) rgb[channel] = (uint8_t)(sums >> (16 * channel + TONE_STEP_BITS));
    }
}
