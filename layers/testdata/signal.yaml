[{conv: 4, padding: 2, dilation: 2, padding_mode: reflect}, instance-norm, leaky-relu, {max-pool: 2, ceil_mode: true},
 {conv-transpose: 8, kernel: 3, padding: 1, output_padding: 1}, {upsample: 1.5, mode: linear}, {adaptive-max-pool: 5},
 global-avg-pool, linear]
