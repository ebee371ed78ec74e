# Four clients, each with its own contrast and noise, train a U-Net to segment generated images.
rounds: 8
data:
  name: shapes
  clients: 4
  size: 16
  flip: true
  shift: {color: 0.2, noise: 0.2}
model: {name: unet, channels: [8, 16]}
train:
  loss: dice-cross-entropy
  batch_size: 8
  optimizer: {name: adam, lr: 0.01}
eval:
  metrics: [dice, iou]
