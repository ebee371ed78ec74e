# A contrastive loss keeps a client's features near the global model's.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: moon, mu: 1, tau: 0.5}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
