"""Methods for clients with different models."""

from ..case import Case, Vary, add_cases

_WIDTHS = {"models": {"full": {"clients": ["c0"]}, "half": {"width": 0.5, "clients": ["c1", "c3"]},
                      "most": {"width": 0.75, "clients": ["c2"]}}}

add_cases(
    Case("heterofl-cnn", "Sub-models of three widths; the full one sits out some rounds.", {"name": "heterofl"},
         model="cnn", lr=0.02, extra=_WIDTHS),
    Case("heterofl-unscaled", "Without the scaler, and weighted by examples.",
         {"name": "heterofl", "scaler": False, "weighting": "examples"}, extra=_WIDTHS),
    Case("fml-mlp", "Own models of three widths distill into the global model, and back.",
         {"name": "fml", "alpha": Vary(0.6, 1), "beta": Vary(0.3, 1)}, optimizer={"momentum": 0.5}, lr=0.05, extra=_WIDTHS),
    Case("fedgh-mlp", "The server trains the head on class means.",
         {"name": "fedgh", "server_lr": Vary(0.1), "server_epochs": 2}),
    Case("fedtgp-mlp", "The server trains the prototypes, with an adaptive margin.",
         {"name": "fedtgp", "lambda": Vary(2.0), "server_epochs": 3}, lr=0.05),
)
