# Each client learns its mixture of three models.
seed: 1
rounds: 4
data: {format: npz, path: ../_data/groups}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: fedem}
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
