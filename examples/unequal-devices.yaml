# Three kinds of device train sub-models of one network under HeteroFL. With `--set models=null` all train the whole
# network, and every round waits for the sensors.
rounds: 30
data: {name: synthetic, clients: 8}
model: {name: mlp, hidden: [128, 64]}
models:
  laptop: {clients: ["0", "1"]}
  phone: {width: 0.5, clients: ["2", "3", "4"]}
  sensor: {width: 0.25, clients: ["5", "6", "7"]}
algorithm: heterofl
train: {steps: 10, batch_size: 10, optimizer: {name: sgd, lr: 0.02}}
clock:
  speed: 100
  bandwidth: 100000
eval: {every: 10}
