/* An int8 CONV_2D that takes everything from a single-operator golden.h. It exits with 1 if an output differs. */
#include "golden.h"

/* Multiplies by multiplier * 2^(shift - 31) with two roundings: the product ties up, and the shift ties away from zero. */
static int32_t requantize(int32_t accumulator, int32_t multiplier, int shift) {
    int64_t product = (int64_t)accumulator * ((int64_t)1 << (shift > 0 ? shift : 0)) * multiplier;
    int64_t high = (product + ((int64_t)1 << 30)) >> 31;
    int64_t divisor = (int64_t)1 << (shift < 0 ? -shift : 0);
    return (int32_t)((high + (high < 0 ? -divisor / 2 : divisor / 2)) / divisor);
}

static int32_t compute_output(const int8_t *image, int y, int x, int channel) {
    const int depth = GOLDEN_WEIGHTS_DIM_3;
    const int group = channel / (GOLDEN_WEIGHTS_DIM_0 / (GOLDEN_INPUT_0_DIM_3 / depth));
    const int8_t *weight = golden_weights + channel * (GOLDEN_WEIGHTS_COUNT / GOLDEN_WEIGHTS_DIM_0);
    int32_t value = golden_bias[channel];
    for (int ky = 0; ky < golden_weights_shape[1]; ky++) {
        for (int kx = 0; kx < golden_weights_shape[2]; kx++, weight += depth) {
            int row = y * GOLDEN_OPTION_STRIDE_H + ky * GOLDEN_OPTION_DILATION_H - GOLDEN_PADDING_TOP;
            int column = x * GOLDEN_OPTION_STRIDE_W + kx * GOLDEN_OPTION_DILATION_W - GOLDEN_PADDING_LEFT;
            if (row < 0 || row >= GOLDEN_INPUT_0_DIM_1 || column < 0 || column >= GOLDEN_INPUT_0_DIM_2) continue;
            const int8_t *pixel = image + (row * GOLDEN_INPUT_0_DIM_2 + column) * GOLDEN_INPUT_0_DIM_3 + group * depth;
            for (int k = 0; k < depth; k++) value += (pixel[k] - GOLDEN_INPUT_0_ZERO_POINT) * weight[k];
        }
    }
    int index = channel % GOLDEN_OPERATOR_0_CHANNELS;
    value = requantize(value, golden_operator_0_multiplier[index], golden_operator_0_shift[index]) + GOLDEN_OUTPUT_0_ZERO_POINT;
    return value < GOLDEN_OPERATOR_0_MIN ? GOLDEN_OPERATOR_0_MIN : value > GOLDEN_OPERATOR_0_MAX ? GOLDEN_OPERATOR_0_MAX : value;
}

int main(void) {
    for (int step = 0; step < GOLDEN_STEPS; step++) {
        for (int i = 0; i < GOLDEN_OUTPUT_0_COUNT; i++) {
            int pixel = i / GOLDEN_OUTPUT_0_DIM_3;
            int row = pixel / GOLDEN_OUTPUT_0_DIM_2;
            const int8_t *image = golden_input_0[step] + row / GOLDEN_OUTPUT_0_DIM_1 * (GOLDEN_INPUT_0_COUNT / GOLDEN_INPUT_0_DIM_0);
            int32_t actual = compute_output(image, row % GOLDEN_OUTPUT_0_DIM_1, pixel % GOLDEN_OUTPUT_0_DIM_2, i % GOLDEN_OUTPUT_0_DIM_3);
            if (actual != golden_output_0[step][i]) return 1;
        }
    }
    return 0;
}
