# Clients seek flat minima: each step uses the gradient at adversarially perturbed weights.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedsam, rho: 0.1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
eval: {every: 10}
