# Clients share several models, and each learns its own mixture of them by expectation maximization.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedem, n_learners: 3}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
