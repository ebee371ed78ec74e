# LoRA on DistilBERT, which the first run downloads. See docs/how-to/pretrained.md.
rounds: 10
data: {path: reviews.jsonl, client: site, text: text, label: label}
model:
  pretrained: distilbert/distilbert-base-uncased
  lora: {rank: 8, alpha: 16, targets: [q_lin, v_lin]}
train: {batch_size: 4, optimizer: {name: adamw, lr: 0.001}}
