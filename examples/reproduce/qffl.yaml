# q-FedAvg on Synthetic(1, 1), as in Table 1 of the q-FFL paper. The seed also draws the data.
seed: 1
rounds: 2000
data: {name: synthetic, clients: 100, alpha: 1, beta: 1, test_fraction: 0.1, validation_fraction: 0.1}
model: {name: linear}
algorithm: {name: qfedavg, q: 1}
train:
  epochs: 1
  batch_size: 10
  optimizer: {name: sgd, lr: 0.1}
sampling: {scheme: size, clients: 10}
eval: {every: 100}
