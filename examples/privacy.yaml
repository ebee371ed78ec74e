# DP-FedAvg on 5,000 small clients. The noise is calibrated so that the whole run spends epsilon 2.
seed: 1
rounds: 100
data:
  name: fashion-mnist
  partition: {scheme: iid, clients: 5000}
model: {name: linear}
algorithm: {name: fedavg, weighting: uniform}
train:
  batch_size: 4
  optimizer: {name: sgd, lr: 0.05}
sampling: {scheme: poisson, rate: 0.04}
privacy: {epsilon: 2, delta: 1e-5, clip: 1}
eval: {every: 20}
