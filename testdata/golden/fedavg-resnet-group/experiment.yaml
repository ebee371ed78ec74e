# ResNet-18 with group norm.
seed: 1
rounds: 2
data: {format: npz, path: ../_data/colour-images}
model: {name: resnet18, norm: group, groups: 2, width: 4, init: init.safetensors}
algorithm: {name: fedavg}
train:
  epochs: 1
  batch_size: 12
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.025}
sampling:
  scheme: fixed
  cohorts:
  - [c0, c1, c2]
  - [c0, c1, c3]
