"""The compiled core: a painter from YUV planes to RGB, and a decoding loop that needs no GIL.

It is built by `pip install`, if there is a C compiler. Without it, everything reads through the plain path.
"""

from __future__ import annotations

import functools
import warnings

try:
    from . import _core as native
except ImportError:
    BUILT = False
else:
    BUILT = True

__all__ = ["BUILT", "NOT_BUILT", "native", "warn_if_not_built"]

NOT_BUILT = (
    "lmdbvid was installed without its compiled core, so it reads through the plain path, which is up to "
    "several times slower. Install a C compiler, and then lmdbvid again."
)


@functools.cache
def warn_if_not_built() -> None:
    if not BUILT:
        warnings.warn(NOT_BUILT, stacklevel=3)
