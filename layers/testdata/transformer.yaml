[{embedding: 4}, {positional-embedding: 6}, {transformer: 2, layers: 2, hidden: 6}, {residual: [rms-norm, {attention: 1, causal: true}]}, global-avg-pool, linear]
