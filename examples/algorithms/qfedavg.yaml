# Fair FedAvg (q-FFL) that gives more weight to clients with a high loss.
rounds: 100
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: qfedavg, q: 1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {scheme: size, clients: 5}
eval: {every: 10}
