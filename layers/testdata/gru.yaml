[{embedding: 3}, {gru: 4}, global-max-pool, linear]
