# Clients also train their heads on generated features.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/vectors}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: fedgen, noise_dim: 3, hidden_dim: 7, server_epochs: 5, generator_lr: 0.02, generator_batch_size: 9}
train:
  epochs: 2
  batch_size: 4
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.1}
sampling:
  scheme: fixed
  cohorts:
  - [c0, c2, c3]
  - [c1, c2]
  - [c0, c1, c3]
  - [c2, c3]
