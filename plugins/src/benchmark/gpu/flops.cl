// Each work item runs 16 chains of multiply-adds, which do not wait for each other. `floats` is the
// device's vector type, which the host defines before this text.
//
// The host passes a factor and a step of 1. The compiler cannot know that, and every sum stays a
// whole number that the host can check.

#define EACH_CHAIN(DO) \
    DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) \
    DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)

#define START(n) floats x##n = start + (floats)(n);
#define STEP(n) x##n = mad(x##n, factors, steps);
#define ADD(n) + x##n

kernel void flops(global floats *sums, float factor, float step, uint rounds) {
    size_t item = get_global_id(0);
    floats factors = (floats)(factor);
    floats steps = (floats)(step);
    // The lanes of a vector differ, so that the compiler cannot work on one lane for all.
    floats start = (floats)(item % 256) + LANES;

    EACH_CHAIN(START)
    // A GPU pays for the loop's own instructions, so each round has eight steps of each chain.
    for (uint round = 0; round < rounds; round++) {
        EACH_CHAIN(STEP) EACH_CHAIN(STEP) EACH_CHAIN(STEP) EACH_CHAIN(STEP)
        EACH_CHAIN(STEP) EACH_CHAIN(STEP) EACH_CHAIN(STEP) EACH_CHAIN(STEP)
    }
    sums[item] = (floats)(0) EACH_CHAIN(ADD);
}
