# Runs with this directory's program, which registers the trainer.
rounds: 30
data: {name: synthetic, clients: 30}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedprox, mu: 0.1}
train:
  trainer: {name: sam, rho: 0.1}
  optimizer: {name: sgd, lr: 0.02}
sampling: {clients: 10}
