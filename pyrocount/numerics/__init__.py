"""Each formula once, and the two ways to run it: as torch ops and as a compiled CPU loop."""
