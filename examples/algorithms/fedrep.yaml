# Each client fits its own head, and then trains the shared encoder with that head frozen.
rounds: 30
data: {name: synthetic, clients: 10}
model: {name: mlp, hidden: [32]}
algorithm: {name: fedrep, head_epochs: 1}
train: {epochs: 1, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
sampling: {clients: 5}
eval: {every: 10}
