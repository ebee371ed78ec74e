# Own models of three widths distill into the global model, and back.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/vectors}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: fml, alpha: 0.6, beta: 0.3}
train:
  epochs: 2
  batch_size: 4
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.05, momentum: 0.5}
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
