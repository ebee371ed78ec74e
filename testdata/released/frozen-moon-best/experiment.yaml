data: {path: data.csv, label: label, client: site, validation_fraction: 0.2}
rounds: 2
model: {name: mlp, hidden: [6, 4], frozen: [encoder.fc1]}
train: {batch_size: 4, optimizer: {name: sgd, lr: 0.05}}
sampling: {clients: 4}
algorithm: moon
eval: {best: loss}
