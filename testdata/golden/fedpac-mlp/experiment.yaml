# Prototypes align the features, and the server combines the heads.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/vectors}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: fedpac, lambda: 2.0, head_epochs: 2, head_lr: 0.05}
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
