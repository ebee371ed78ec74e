"""SCAFFOLD, the fair methods, APFL, GPFL, branching, dropouts and incentives."""

from ..case import Case, Vary, add_cases

DROPPED = {"sampling": {"dropped": "$dropped"}}

add_cases(
    Case("fedavg-window", "A sliding window of three clients.", {"name": "fedavg", "weighting": "uniform"},
         partial=False, extra={"sampling": {"scheme": "window", "clients": 3}}),
    Case("fedavg-dropouts", "Clients drop out; in one round, all of them.", {"name": "fedavg"}, extra=DROPPED),
    Case("fedavg-participation", "Participation rewards.", {"name": "fedavg"}, "linear",
         extra={"incentives": ["participation"]}),
    Case("fedavg-incentives", "Both rewards; a client that drops out earns nothing.", {"name": "fedavg"},
         extra={**DROPPED, "incentives": ["participation", "similarity"]}),

    Case("scaffold-mlp", "Control variates from the weight change, over unequal step counts.", {"name": "scaffold"}, lr=0.06),
    Case("scaffold-gradient", "Control variates from the gradient at the global weights.",
         {"name": "scaffold", "control": "gradient"}, lr=0.05),
    Case("scaffold-weighted", "Weighting and server_lr affect the model, not the control variate.",
         {"name": "scaffold", "weighting": "examples", "server_lr": Vary(0.7, 0.9)}, "linear",
         extra={"incentives": ["similarity"]}),
    Case("scaffold-dropouts", "A client that drops out keeps its control variate.", {"name": "scaffold"}, lr=0.06, extra=DROPPED),

    Case("qfedavg-linear", "q = 1.", {"name": "qfedavg", "q": 1}, "linear", lr=0.15),
    Case("qfedavg-mlp", "A fractional q.", {"name": "qfedavg", "q": Vary(0.4)}),
    Case("qfedavg-q5", "A large q, with one epoch.", {"name": "qfedavg", "q": 5}, "linear", lr=0.3, train={"epochs": 1}),
    Case("qfedavg-q0", "q = 0 is FedAvg with the plain mean.", {"name": "qfedavg", "q": 0}),
    Case("qfedsgd-mlp", "One gradient of the whole training set per round.", {"name": "qfedsgd", "q": Vary(2.0)}, lr=0.6),
    Case("qfedsgd-static", "A fixed server step.", {"name": "qfedsgd", "q": Vary(1.5), "static_step": True}, "linear", lr=0.2),
    Case("qmaml-mlp", "Support and query batches from the training set.",
         {"name": "qmaml", "q": Vary(0.5), "finetune_steps": 3}, lr=0.2),
    Case("qmaml-query-test", "The query batch comes from the test split.",
         {"name": "qmaml", "q": 1, "query": "test"}, "linear", lr=0.3),
    Case("qmaml-no-adapt", "The fine-tuning baseline.",
         {"name": "qmaml", "q": Vary(0.5), "adapt": False, "finetune_steps": 2}, "linear", lr=0.3),
    Case("afl-linear", "The mean of the iterates is the result.", {"name": "afl", "lambda_lr": Vary(0.15)}, "linear",
         lr=0.6, partial=False),
    Case("afl-last", "The last iterate; the projection clips some weights to zero.",
         {"name": "afl", "lambda_lr": Vary(5.0), "average": False}, lr=0.3, partial=False),

    Case("apfl-mlp", "A fixed mixture; absent clients mix with the newest global weights.",
         {"name": "apfl", "alpha": Vary(0.35)}),
    Case("apfl-cnn", "Every client, every round.", {"name": "apfl", "alpha": Vary(0.7, 0.9)}, "cnn", lr=0.05, partial=False),
    Case("apfl-adaptive", "Each client learns its alpha.", {"name": "apfl", "alpha": Vary(0.6), "adaptive": True}, lr=0.08),
    Case("apfl-adaptive-floor", "Alpha reaches 0.", {"name": "apfl", "alpha": Vary(0.2), "adaptive": True}, lr=0.15),
    Case("apfl-adaptive-ceiling", "Alpha reaches 1.", {"name": "apfl", "alpha": 0.95, "adaptive": True},
         "linear", "groups", lr=0.3),
    Case("apfl-momentum-clip", "Two optimizers, clipped separately.", {"name": "apfl", "alpha": Vary(0.6)},
         optimizer={"momentum": Vary(0.5)}, train={"clip_norm": Vary(0.7)}),

    Case("gpfl-mlp", "Conditions lag one step behind the averaged embeddings.",
         {"name": "gpfl", "lambda": Vary(0.4), "mu": Vary(0.6)}, lr=0.02),
    Case("gpfl-cnn", "Default options, every client.", {"name": "gpfl"}, "cnn", lr=0.01, partial=False),
    Case("gpfl-momentum-clip", "mu replaces weight_decay on the valve and the embeddings.",
         {"name": "gpfl", "lambda": Vary(0.1), "mu": Vary(0.3)}, lr=0.03,
         optimizer={"momentum": Vary(0.5), "weight_decay": Vary(0.08)}, train={"clip_norm": Vary(2.0)}),
    Case("gpfl-flgo", "Only the encoder and the valve learn.",
         {"name": "gpfl", "variant": "flgo", "lambda": Vary(0.05), "mu": Vary(0.2)}, lr=0.02),
    Case("gpfl-flgo-momentum-clip", "Default options, with steps, momentum and clipping.", {"name": "gpfl", "variant": "flgo"},
         lr=0.04, optimizer={"momentum": Vary(0.5)}, train={"steps": 5, "clip_norm": Vary(2.0)}),
)

LISTED = {"name": "branching", "detector": "listed", "suspects": "$crowd_suspects", "threshold": 0.5}
CROWD = {"sampling": {"cohorts": "$crowd_cohorts"}}

add_cases(
    Case("branching-listed", "A cluster and a stray each get a branch; a latecomer joins one.", LISTED,
         "linear", "crowd", lr=0.15, extra=CROWD),
    Case("branching-limit", "At the limit of max_branches, updates are discarded.", {**LISTED, "max_branches": 2},
         "linear", "crowd", lr=0.15, extra=CROWD),
    Case("branching-cosine", "Updates far from the round's mean direction are abnormal.",
         {"name": "branching", "min_similarity": 0.55, "threshold": 0.5, "min_cluster": 2},
         "linear", "crowd", lr=0.15, extra=CROWD),
)
