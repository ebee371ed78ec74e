[{conv: 4, kernel: 2, stride: 2}, image-to-sequence, positional-embedding, {transformer: 2, activation: gelu, norm_first: true}, first-step, linear]
