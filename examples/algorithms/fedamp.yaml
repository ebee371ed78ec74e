# Each client is regularized toward an attention-weighted mean of clients with similar weights.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedamp, alpha: 1, sigma: 1, lambda: 1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
