"""Methods that correct drift, personalise, split the model, or let clients choose among models."""

from ..case import Case, Vary, add_cases

add_cases(
    Case("fednova-mlp", "Deltas are divided by the number of local steps.", {"name": "fednova"}),
    Case("fednova-momentum", "Momentum changes how much work a step counts for.", {"name": "fednova"},
         lr=0.03, optimizer={"momentum": Vary(0.7, 0.85)}),
    Case("feddyn-mlp", "The server's h is scaled by all clients, the mean by the cohort.",
         {"name": "feddyn", "alpha": Vary(0.6)}, lr=0.06),
    Case("moon-mlp", "The contrast is with the client's last model, however old.",
         {"name": "moon", "mu": Vary(2.0), "tau": Vary(0.5)}),
    Case("fedlc-mlp", "Margins from the client's own label counts.", {"name": "fedlc", "tau": Vary(1.5)}),
    Case("fedntd-mlp", "Distillation over the classes other than the label.",
         {"name": "fedntd", "beta": Vary(1.5), "tau": Vary(2.0)}),

    Case("ditto-mlp", "Personalized models are pulled toward the global model as it was received.",
         {"name": "ditto", "lambda": Vary(0.8), "personal_epochs": 3}),
    Case("pfedme-mlp", "Inner steps on each batch, and a server step other than 1.",
         {"name": "pfedme", "lambda": Vary(3.0), "inner_steps": 3, "personal_lr": Vary(0.06), "server_lr": Vary(1.5)}),
    Case("per-fedavg-first-order", "Batches in pairs; an odd count wraps around.",
         {"name": "per-fedavg", "alpha": Vary(0.15)}, train={"epochs": 1}),
    Case("per-fedavg-hessian-free", "Batches in threes, with a finite difference for the Hessian.",
         {"name": "per-fedavg", "alpha": Vary(0.4), "variant": "hessian-free", "delta": Vary(0.5)}, "linear", lr=0.3),

    Case("fedper-cnn", "The head stays on the client.", {"name": "fedper"}, "cnn", lr=0.05),
    Case("lg-fedavg-mlp", "The encoder stays on the client.", {"name": "lg-fedavg"}),
    Case("fedrep-mlp", "The head trains first, then the encoder.", {"name": "fedrep", "head_epochs": 3}),
    Case("fedbabu-mlp", "The head is frozen until fine-tuning.", {"name": "fedbabu", "fine_tune_epochs": 3}),
    Case("fedrod-mlp", "Balanced softmax, and a personal head on top of the shared one.", {"name": "fedrod"}),
    Case("fedcp-mlp", "A policy network divides features between two heads.", {"name": "fedcp", "lambda": Vary(3.0)}),
    Case("feddbe-mlp", "A personal feature offset, and a running mean held near the consensus.",
         {"name": "feddbe", "kappa": Vary(5.0), "mu": Vary(0.5)}),

    Case("fedproto-uniform", "Prototypes are the plain mean over clients.", {"name": "fedproto", "lambda": Vary(2.0)}),
    Case("fedproto-examples", "Prototypes are weighted by class counts.",
         {"name": "fedproto", "lambda": Vary(2.0), "weighting": "examples"}),
    Case("feddistill-mlp", "The teacher is the other clients' mean prediction for the label.",
         {"name": "feddistill", "gamma": Vary(0.8)}),

    Case("fedala-head", "Gates on the head; the first learning of them runs until the loss settles.",
         {"name": "fedala", "eta": Vary(5.0), "fraction": 1, "window": 3, "threshold": Vary(0.003)}),
    Case("fedala-two-layers", "Gates on two layers; max_passes ends the first learning.",
         {"name": "fedala", "eta": Vary(5.0), "fraction": 1, "layers": 2, "max_passes": 4}),
    Case("fedamp-mlp", "Each client is pulled toward a mix of nearby models.",
         {"name": "fedamp", "alpha": Vary(0.8), "sigma": Vary(2.0), "lambda": Vary(1.2)}),
    Case("fedfomo-mlp", "Downloaded models are weighted by the validation loss they save.",
         {"name": "fedfomo", "downloads": 3, "validation": 0.25}),
    Case("apple-mlp", "Learnt weights over every client's core model; the penalty ends before the last round.",
         {"name": "apple", "dr_lr": Vary(0.02), "mu": Vary(4.0), "decay_rounds": 3}, lr=0.4),
    Case("ifca-groups", "Two kinds of client, and three models to choose from.",
         {"name": "ifca", "clusters": 3}, "mlp", "groups"),
)
