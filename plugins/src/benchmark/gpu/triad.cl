// Each work item takes one vector of each array. The host defines the vector type `floats` and the
// macro `STORE` before this text.

// Sets the inputs to small whole numbers, so that every result is exact.
kernel void fill(global float *a, global float *b, global float *c) {
    size_t index = get_global_id(0);
    a[index] = -1;
    b[index] = index % 1021;
    c[index] = index % 509;
}

kernel void triad(global floats *restrict a, global const floats *restrict b,
                  global const floats *restrict c, float factor) {
    size_t item = get_global_id(0);
    STORE(b[item] + factor * c[item], a + item);
}
