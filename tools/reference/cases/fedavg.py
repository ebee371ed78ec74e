"""Every model, loss and optimizer under FedAvg; FedProx; training alone."""

from ..case import Case, Vary, add_cases

FEDAVG = {"name": "fedavg"}

add_cases(
    Case("fedavg-linear", "The plainest run: every client, every round.", FEDAVG, "linear", partial=False),
    Case("fedavg-mlp", "Partial participation; weights are normalised over the cohort.", FEDAVG),
    Case("fedavg-cnn", "Convolution, pooling of odd sizes, flattening in C,H,W order.", FEDAVG, "cnn", lr=0.05),
    Case("fedavg-cnn-leaf", "Flat LEAF rows reshaped by data.shape.", FEDAVG, "cnn", "flat-images", lr=0.05),
    Case("fedavg-mlp-images", "An MLP flattens images.", FEDAVG, "mlp", "images", lr=0.03),
    Case("fedavg-lstm", "Embedding and stacked LSTM, with both biases of each layer.", FEDAVG, "lstm", lr=0.5),
    Case("fedavg-lstm-clip", "Clipping across an LSTM's tensors.", FEDAVG, "lstm", lr=0.8, train={"clip_norm": Vary(0.4)}),
    Case("fedavg-classes", "model.classes exceeds the labels in the data.", FEDAVG, extra={"model": {"classes": 9}}),
    Case("fedavg-bce", "One logit, labels 0 and 1.", FEDAVG, "mlp", "binary", train={"loss": "bce"}),
    Case("fedavg-hinge", "A linear SVM, labels -1 and 1.", FEDAVG, "linear", "signed", train={"loss": "hinge"}),
    Case("fedavg-hinge-01", "Hinge loss on labels 0 and 1.", FEDAVG, "mlp", "binary", lr=0.05, train={"loss": "hinge"}),
    Case("fedavg-mse", "Regression: no accuracy is reported.", FEDAVG, "mlp", "regression", lr=0.04, train={"loss": "mse"}),
    Case("fedavg-momentum", "Momentum starts afresh in each round.", FEDAVG, lr=0.04,
         optimizer={"momentum": Vary(0.8, 0.9), "weight_decay": Vary(0.05)}),
    Case("fedavg-nesterov", "Nesterov momentum.", FEDAVG, lr=0.04, optimizer={"momentum": Vary(0.8, 0.9), "nesterov": True}),
    Case("fedavg-adam", "Adam with coupled weight decay.", FEDAVG, lr=0.02,
         optimizer={"name": "adam", "weight_decay": Vary(0.05)}),
    Case("fedavg-adam-betas", "Adam with its own betas and eps.", FEDAVG, lr=0.02,
         optimizer={"name": "adam", "betas": [Vary(0.6, 0.85), Vary(0.8, 0.95)], "eps": Vary(0.01)}),
    Case("fedavg-adamw", "Decoupled weight decay.", FEDAVG, lr=0.02, optimizer={"name": "adamw", "weight_decay": Vary(0.3)}),
    Case("fedavg-adagrad", "Adagrad.", FEDAVG, lr=0.05, optimizer={"name": "adagrad"}),
    Case("fedavg-clip", "Clipping comes before weight decay.", FEDAVG, lr=0.2,
         optimizer={"weight_decay": Vary(0.05)}, train={"clip_norm": Vary(0.8)}),
    Case("fedavg-steps", "Small clients wrap around, large ones stop early.", FEDAVG, train={"steps": 4}),
    Case("fedavg-full-batch", "batch_size 0 with one epoch: FedSGD.", FEDAVG, lr=0.4, train={"batch_size": 0, "epochs": 1}),
    Case("fedavg-uniform", "The plain mean.", {**FEDAVG, "weighting": "uniform"}),
    Case("fedavg-sqrt", "Weights by the square root of the size.", {**FEDAVG, "weighting": "sqrt"}),
    Case("fedavg-server-lr", "A server step other than 1.", {**FEDAVG, "server_lr": Vary(0.6, 0.85)}),
    Case("fedprox-mlp", "The proximal term.", {"name": "fedprox", "mu": Vary(0.8)}),
    Case("fedprox-momentum-clip", "The proximal gradient is clipped and enters the momentum.",
         {"name": "fedprox", "mu": Vary(1.0)}, optimizer={"momentum": Vary(0.6)}, train={"clip_norm": Vary(0.8)}),
    Case("local-mlp", "No server: each client continues from its own weights.", {"name": "local"}),
)
