# Sub-models of three widths; the full one sits out some rounds.
seed: 1
rounds: 4
data: {format: npz, path: ../_data/images}
model:
  name: cnn
  channels: [4, 6]
  kernel: 3
  hidden: 8
  init: init.safetensors
algorithm: {name: heterofl}
train:
  epochs: 2
  batch_size: 4
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.02}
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
