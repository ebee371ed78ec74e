# FedBuff on devices of very unequal speed, until the accuracy is 80%. With `--set clock.async=null`, every round waits
# for its slowest client.
seed: 1
rounds: 300
data:
  name: fashion-mnist
  partition: {scheme: dirichlet, clients: 100, alpha: 1}
model: {name: linear}
train:
  steps: 10
  batch_size: 20
  optimizer: {name: sgd, lr: 0.05}
sampling: {clients: 20}
clock:
  speed: {median: 20, sigma: 1}
  bandwidth: {min: 20000, max: 200000}
  async: {name: fedbuff, buffer: 5}
eval: {every: 5, target: 0.8}
