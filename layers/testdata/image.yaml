[{conv: 4, padding: 1, bias: false}, batch-norm, relu6, {max-pool: 3, stride: 2, padding: 1},
 {residual: [{conv: 4, padding: 1, groups: 4}, silu]},
 {residual: [{conv: 6, stride: 2, padding: 1}, group-norm], shortcut: [avg-pool, {conv: 6, kernel: 1}]},
 relu, global-avg-pool, linear]
