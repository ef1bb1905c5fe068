"""From a decoded picture to the caller's RGB buffer: crop, resize, turn and convert."""
