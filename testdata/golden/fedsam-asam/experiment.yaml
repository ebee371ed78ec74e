# The perturbation scales with the weights, under momentum and clipping.
seed: 1
rounds: 4
data: {format: leaf, path: ../_data/vectors}
model:
  name: mlp
  hidden: [12, 8]
  init: init.safetensors
algorithm: {name: fedsam, variant: asam, rho: 0.5, eta: 0.1}
train:
  epochs: 2
  batch_size: 4
  shuffle: false
  loss: cross-entropy
  clip_norm: 1.0
  optimizer: {name: sgd, lr: 0.05, momentum: 0.5}
sampling:
  scheme: fixed
  cohorts:
  - [c0, c2, c3]
  - [c1, c2]
  - [c0, c1, c3]
  - [c2, c3]
