rounds: 2
data: {path: ../texts.jsonl, client: site, text: text, label: label, max_length: 24, test_fraction: 0}
model: {pretrained: base}
train: {batch_size: 2, shuffle: false, optimizer: {name: sgd, lr: 0.05}}
