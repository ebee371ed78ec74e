# A fifth of the clients send their update multiplied by −10. Add `--set aggregator=mean` to see plain
# averaging collapse.
seed: 1
rounds: 30
data:
  name: fashion-mnist
  partition: {scheme: dirichlet, clients: 30, alpha: 1}
model: {name: linear}
train:
  steps: 20
  batch_size: 20
  optimizer: {name: sgd, lr: 0.05}
attack: {name: sign-flip, fraction: 0.2, scale: 10}
aggregator: {name: median}
eval: {every: 10}
