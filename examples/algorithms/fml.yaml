# Each client's own model and the global model distill into each other.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [16]}
models:
  shallow: {name: mlp, hidden: [32], share: 0.5}
  deep: {name: mlp, hidden: [64, 32], share: 0.5}
algorithm: {name: fml, alpha: 0.5, beta: 0.5}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
