# Clients distill the global model's predictions for the classes other than the label.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedntd, beta: 1, tau: 1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
