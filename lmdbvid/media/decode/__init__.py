"""From a track to pictures: plan the packets, fetch them, decode them."""
