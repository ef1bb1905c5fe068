"""The fuzzers' targets pass under the sanitizers: on generated inputs, and on any that has failed."""

import numpy as np
import pytest

from tools import fuzz

from .test_sanitized import SANITIZERS
from .toolchain import compile_c, need_programs, run

REPLAY = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        uint8_t *data = malloc(1 << 20);
        size_t size = fread(data, 1, 1 << 20, file);
        LLVMFuzzerTestOneInput(data = realloc(data, size), size);
        free(data);
        fclose(file);
    }
    printf("%d", argc - 1);
}
"""


@pytest.mark.parametrize("target", ["jpeg", "tiles"])
def test_the_target_passes(target, tmp_path):
    need_programs("gcc")
    (tmp_path / "replay.c").write_text(REPLAY)
    program = compile_c(
        "gcc", [tmp_path / "replay.c", *fuzz.sources(target)], tmp_path / "replay", *SANITIZERS
    )
    rng, inputs = np.random.default_rng(0), list(fuzz.FAILURES.glob(f"{target}-*"))
    for number in range(50):
        inputs.append(tmp_path / str(number))
        inputs[-1].write_bytes(fuzz.generated_input(target, rng))
    assert run(program, *inputs, env={"ASAN_OPTIONS": "detect_leaks=0"}) == str(len(inputs))
