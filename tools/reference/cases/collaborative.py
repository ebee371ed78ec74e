"""Cases for fedsam, fedgen, cfl, fedem, fedpac and fedcac."""

from ..case import Case, Vary, add_cases

add_cases(
    Case("fedsam-mlp", "Each step uses the gradient at perturbed weights.", {"name": "fedsam", "rho": Vary(0.2)}),
    Case("fedsam-asam", "The perturbation scales with the weights, under momentum and clipping.",
         {"name": "fedsam", "variant": "asam", "rho": Vary(0.5), "eta": Vary(0.1)},
         lr=0.05, optimizer={"momentum": 0.5}, train={"clip_norm": Vary(1.0)}),
    Case("fedgen-mlp", "Clients also train their heads on generated features.",
         {"name": "fedgen", "noise_dim": 3, "hidden_dim": 7, "server_epochs": 5, "generator_lr": Vary(0.02),
          "generator_batch_size": 9}),
    Case("cfl-crowd", "Clusters split after round 1, and absent clients then choose theirs by loss.",
         {"name": "cfl", "eps_1": 2.0, "eps_2": 0.2, "start_clustering_round": 1}, "linear", "crowd",
         extra={"sampling": {"cohorts": "$crowd_cohorts"}}),
    Case("fedem-groups", "Each client learns its mixture of three models.", {"name": "fedem"}, "mlp", "groups"),
    Case("fedpac-mlp", "Prototypes align the features, and the server combines the heads.",
         {"name": "fedpac", "lambda": Vary(2.0), "head_epochs": 2, "head_lr": Vary(0.05)}),
    Case("fedcac-mlp", "Critical weights are shared with similar clients; the last round is past beta.",
         {"name": "fedcac", "tau": 0.4, "beta": 3}),
)
