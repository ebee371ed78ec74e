# Full-batch gradient steps that give more weight to clients with a high loss (q-FFL).
rounds: 100
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: qfedsgd, q: 1}
train: {optimizer: {lr: 0.1}}
sampling: {scheme: size, clients: 5}
eval: {every: 10}
