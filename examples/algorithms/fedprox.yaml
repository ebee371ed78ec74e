# FedAvg with a proximal term that keeps local weights near the global model.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedprox, mu: 0.1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
