# Clients train sub-models of different widths, and each weight is averaged over those that hold it.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [64]}
models:
  full: {share: 0.5}
  half: {width: 0.5, share: 0.5}
algorithm: {name: heterofl}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
