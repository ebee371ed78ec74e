data: {path: data.csv, label: label, client: site}
rounds: 2
model: {name: mlp, hidden: [6, 4], frozen: [encoder.fc1]}
train: {batch_size: 4, optimizer: {name: sgd, lr: 0.05}}
sampling: {clients: 4}
keep_local: true
clock: {speed: {median: 20, sigma: 1}, async: {name: fedbuff, buffer: 2}}
