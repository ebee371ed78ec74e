# Each client sends 1% of its update, and keeps the rest as error feedback. `--set compression=null` sends all.
seed: 1
rounds: 100
data:
  name: fashion-mnist
  partition: {scheme: dirichlet, clients: 10, alpha: 1}
model: {name: mlp, hidden: [64]}
train:
  steps: 10
  batch_size: 20
  optimizer: {name: sgd, lr: 0.05}
compression: {name: top-k, fraction: 0.01, error_feedback: true}
eval: {every: 20}
