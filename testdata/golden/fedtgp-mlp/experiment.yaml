# The server trains the prototypes, with an adaptive margin.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/vectors}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: fedtgp, lambda: 2.0, server_epochs: 3}
train:
  epochs: 2
  batch_size: 4
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.05}
sampling:
  scheme: fixed
  cohorts:
  - [c0, c2, c3]
  - [c1, c2]
  - [c0, c1, c3]
  - [c2, c3]
