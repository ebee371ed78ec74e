[{embedding: 3}, {lstm: 4, layers: 2}, last-step, linear]
