# The server trains class prototypes with an adaptive margin, and clients predict by the nearest.
rounds: 30
data: {name: synthetic, clients: 10}
models:
  shallow: {name: mlp, hidden: [32], share: 0.5}
  deep: {name: mlp, hidden: [64, 32], share: 0.5}
algorithm: {name: fedtgp, lambda: 1, server_epochs: 20}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
