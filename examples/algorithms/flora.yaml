# Clients train new adapters in each round, which are merged into the base weights. It downloads DistilBERT (270 MB).
rounds: 10
data: {path: ../pretrained/reviews.jsonl, client: site, text: text, label: label}
model:
  pretrained: distilbert/distilbert-base-uncased
  lora: {rank: 8, alpha: 16, targets: [q_lin, v_lin]}
algorithm: {name: flora, ranks: [8, 4, 2]}
train: {batch_size: 4, optimizer: {name: adamw, lr: 0.001}}
