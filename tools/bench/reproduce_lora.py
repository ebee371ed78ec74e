"""python -m bench.reproduce_lora: FedAvg with LoRA on DistilBERT, in Starling and in PEFT, on the same non-IID split.

The task is the category of a short text from Debian's package fortunes (BSD license), which must be installed.
"""

import argparse
import copy
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import starling
import torch
import transformers

MODEL = "distilbert/distilbert-base-uncased"
CATEGORIES = ["computers", "food", "law", "sports"]
TRAIN_COUNT, TEST_COUNT, MAX_LENGTH = 32, 16, 24  # texts of each category, and tokens of each text
BATCH_SIZE, LR = 4, 1e-3

Examples = dict[str, torch.Tensor]


def split_texts(directory: Path, tokenizer: Any) -> tuple[dict[str, Examples], Examples]:
    """Return four clients, each with 62.5% of its texts from one category, and a balanced test set."""
    clients: list[list[tuple[str, int]]] = [[] for _ in CATEGORIES]
    generator, test = random.Random(1), []
    for label, category in enumerate(CATEGORIES):
        texts = sorted({" ".join(text.split()) for text in (directory / category).read_text().split("\n%\n")})
        texts = generator.sample([text for text in texts if 20 <= len(text) <= 250], TRAIN_COUNT + TEST_COUNT)
        test += [(text, label) for text in texts[TRAIN_COUNT:]]
        for index, text in enumerate(texts[:TRAIN_COUNT]):
            clients[label if index % 2 else index // 2 % len(clients)].append((text, label))

    def encode(rows: list[tuple[str, int]]) -> Examples:
        texts, labels = zip(*generator.sample(rows, len(rows)), strict=True)
        tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=MAX_LENGTH, return_tensors="pt")
        return {"input_ids": tokens["input_ids"], "attention_mask": tokens["attention_mask"], "labels": torch.tensor(labels)}

    return {str(index): encode(rows) for index, rows in enumerate(clients)}, encode(test)


def run_peft(model: Any, clients: dict[str, Examples], test: Examples, round_count: int) -> Iterator[tuple[float, float]]:
    """Yield the test loss and accuracy after each round."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for _ in range(round_count):
        start, trained = torch.nn.utils.parameters_to_vector(parameters).detach(), []
        for examples in clients.values():
            torch.nn.utils.vector_to_parameters(start.clone(), parameters)
            optimizer = torch.optim.Adam(parameters, lr=LR)
            for rows in torch.arange(len(examples["labels"])).split(BATCH_SIZE):
                optimizer.zero_grad()
                model(**{name: value[rows] for name, value in examples.items()}).loss.backward()
                optimizer.step()
            trained.append(torch.nn.utils.parameters_to_vector(parameters).detach())
        torch.nn.utils.vector_to_parameters(torch.stack(trained).mean(0), parameters)  # the clients have equal sizes
        with torch.no_grad():
            output = model(**test)
        yield output.loss.item(), (output.logits.argmax(1) == test["labels"]).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    clients, test = split_texts(arguments.fortunes, transformers.AutoTokenizer.from_pretrained(MODEL))
    torch.manual_seed(1)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=len(CATEGORIES), dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    )
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16, target_modules=["q_lin", "v_lin"]))
    train = {"batch_size": BATCH_SIZE, "epochs": 1, "shuffle": False, "optimizer": {"name": "adam", "lr": LR}}
    data = starling.FederatedDataset(clients, central=test)
    with tempfile.TemporaryDirectory() as directory:
        result = starling.run(data=data, model=model, rounds=arguments.rounds, train=train, output_directory=f"{directory}/run")
        metrics = result.metrics.set_index("round")
    print("| round | loss | PEFT's loss | accuracy, % | PEFT's accuracy, % |\n| ---: | ---: | ---: | ---: | ---: |")
    for number, (loss, accuracy) in enumerate(run_peft(copy.deepcopy(model), clients, test, arguments.rounds), 1):
        own_loss, own_accuracy = metrics.loc[number, ["central.loss", "central.accuracy"]]
        print(f"| {number} | {own_loss:.4f} | {loss:.4f} | {100 * own_accuracy:.1f} | {100 * accuracy:.1f} |")


if __name__ == "__main__":
    main()
