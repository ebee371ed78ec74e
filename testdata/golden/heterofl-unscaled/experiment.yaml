# Without the scaler, and weighted by examples.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/vectors}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: heterofl, scaler: false, weighting: examples}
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
models:
  full:
    clients: [c0]
  half:
    width: 0.5
    clients: [c1, c3]
  most:
    width: 0.75
    clients: [c2]
