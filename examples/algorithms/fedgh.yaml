# The server trains a shared head on the clients' mean features of each class.
rounds: 30
data: {name: synthetic, clients: 10}
models:
  shallow: {name: mlp, hidden: [32], share: 0.5}
  deep: {name: mlp, hidden: [64, 32], share: 0.5}
algorithm: {name: fedgh, server_lr: 0.01}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
