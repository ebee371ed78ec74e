# Clusters split after round 1, and absent clients then choose theirs by loss.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/crowd}
model: {name: linear, init: init.safetensors}
algorithm: {name: cfl, eps_1: 2.0, eps_2: 0.2, start_clustering_round: 1}
train:
  epochs: 2
  batch_size: 4
  shuffle: false
  loss: cross-entropy
  optimizer: {name: sgd, lr: 0.1}
sampling:
  scheme: fixed
  cohorts:
  - [c0, c3, c6]
  - [c0, c1, c2, c4, c7, c9]
  - [c1, c3, c5, c6]
  - [c0, c2, c4, c5, c9]
