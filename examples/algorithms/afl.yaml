# Agnostic federated learning: minimizes the loss of the worst-case mixture of clients.
rounds: 100
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: afl, lambda_lr: 0.01}
train: {optimizer: {lr: 0.1}}
eval: {every: 10}
