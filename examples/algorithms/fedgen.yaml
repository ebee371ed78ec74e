# The server trains a generator of features against the clients' heads, and clients also train on its samples.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedgen, hidden_dim: 64}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
