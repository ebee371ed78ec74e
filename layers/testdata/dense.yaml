[flatten, {linear: 5}, layer-norm, gelu, {linear: 4, bias: false}, batch-norm, {leaky-relu: 0.2},
 head, {linear: 4}, tanh, linear]
