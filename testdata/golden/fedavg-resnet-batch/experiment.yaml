# Batch norm. Client c0 ends on a batch of one example, too few for the 1x1 layers.
seed: 1
rounds: 2
data: {format: npz, path: ../_data/colour-images}
model: {name: resnet18, norm: batch, width: 2, init: init.safetensors}
algorithm: {name: fedavg}
train:
  epochs: 1
  batch_size: 12
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.03}
sampling:
  scheme: fixed
  cohorts:
  - [c0, c1, c2]
  - [c0, c1, c3]
