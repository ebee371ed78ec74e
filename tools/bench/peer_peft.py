"""python -m bench.peer_peft EXPERIMENT: times one epoch of a file that `pretrained.py` wrote, with transformers and PEFT."""

import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
import yaml
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

IGNORED_LABEL = -100


class Example(NamedTuple):
    tokens: Tensor
    labels: Tensor  # a class, or a label for each token


def encode_row(tokenizer: Any, row: dict[str, Any]) -> Example:
    if "label" in row:
        return Example(torch.tensor(tokenizer(row["text"]).input_ids), torch.tensor([row["label"]]))
    prompt = tokenizer(row["prompt"]).input_ids if "prompt" in row else []
    response = tokenizer(row["response"], add_special_tokens=False) if "prompt" in row else tokenizer(row["text"])
    predicted = [*response.input_ids, tokenizer.eos_token_id]
    return Example(torch.tensor(prompt + predicted), torch.tensor([IGNORED_LABEL] * len(prompt) + predicted))


def collate_batches(examples: list[Example], batch_size: int, padding_id: int) -> list[dict[str, Tensor]]:
    return [
        {
            "input_ids": pad_sequence([example.tokens for example in batch], True, padding_id),
            "attention_mask": pad_sequence([torch.ones_like(example.tokens) for example in batch], True),
            "labels": pad_sequence([example.labels for example in batch], True, IGNORED_LABEL),
        }
        for batch in (examples[start : start + batch_size] for start in range(0, len(examples), batch_size))
    ]


def time_epoch(model: Any, optimizer: torch.optim.Optimizer, batches: list[dict[str, Tensor]]) -> float:
    start = time.perf_counter()
    for batch in batches:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start


def main(path: Path) -> None:
    experiment = yaml.safe_load(path.read_text())
    name, lora, train = experiment["model"]["pretrained"], experiment["model"]["lora"], experiment["train"]
    is_classifier = "label" in experiment["data"]
    architecture = transformers.AutoModelForSequenceClassification if is_classifier else transformers.AutoModelForCausalLM
    task = "SEQ_CLS" if is_classifier else "CAUSAL_LM"
    config = peft.LoraConfig(task_type=task, r=lora["rank"], lora_alpha=lora["alpha"], target_modules=lora["targets"])
    model = peft.get_peft_model(architecture.from_pretrained(name, dtype=torch.float32, use_cache=False), config).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, train["optimizer"]["lr"], fused=True)

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    lines = (path.parent / "data/train/client.jsonl").read_text().splitlines()
    examples = [encode_row(tokenizer, json.loads(line)) for line in lines]
    padded, by_length = (
        collate_batches(order, train["batch_size"], tokenizer.pad_token_id or 0)
        for order in (examples, sorted(examples, key=lambda example: len(example.tokens)))
    )
    time_epoch(model, optimizer, padded[:1])
    print(json.dumps({
        "token_count": sum(len(example.tokens) for example in examples),
        "padded_token_count": sum(batch["input_ids"].numel() for batch in padded),
        "padded_seconds": time_epoch(model, optimizer, padded), "sorted_seconds": time_epoch(model, optimizer, by_length),
    }))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
