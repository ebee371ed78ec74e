rounds: 2
data: {path: ../images, folders: client/class, test_fraction: 0}
model: {pretrained: base}
train: {batch_size: 2, shuffle: false, optimizer: {name: sgd, lr: 0.05}}
