[{conv: 8, kernel: 2}, batch-norm, relu, {avg-pool: 3, stride: 1, padding: 1, count_include_pad: false},
 {name: upsample, size: 5}, {adaptive-avg-pool: 2}, global-avg-pool, linear]
