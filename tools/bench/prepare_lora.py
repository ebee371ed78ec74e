"""python -m bench.prepare_lora SPEC DIRECTORY: writes a RoBERTa with random weights, its initial adapters, and generated texts.

SPEC is JSON. `config` overrides settings of RoBERTa-base, `rank` is the adapters' rank, and `texts` is the range of a client's
number of training texts. The other keys are those of `prepare.py`. Dropout is 0, so that the simulators' losses are comparable.
Starling reads `texts/`; the peer reads the same texts from `data/`, tokenized and padded.
"""

import json
import string
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
import yaml
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from .prepare import build_experiment
from .workloads import Spec

ROBERTA_BASE = {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
PADDING_ID = SPECIAL_TOKENS.index("<pad>")
WORD_COUNT = 500
MEDIAN_LENGTH, LENGTH_SIGMA, MAX_LENGTH = 23, 0.5, 64  # in tokens, similar to the sentences of SST-2
POSITIVE_RATE = 0.25  # unbalanced, so that a few steps on a random base change the loss by more than the tolerance


def train_tokenizer(words: list[str]) -> Tokenizer:
    """Returns a byte-level BPE tokenizer in which each of `words` is one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(words, trainer)
    return tokenizer


def write_model(spec: Spec, tokenizer: Tokenizer, directory: Path) -> None:
    torch.manual_seed(spec.get("seed", 0))
    config = transformers.AutoConfig.for_model("roberta", **ROBERTA_BASE | NO_DROPOUT | spec["config"])
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    model.save_pretrained(directory / "base")
    tokenizer.save(str(directory / "base/tokenizer.json"))
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=spec["rank"], lora_alpha=2 * spec["rank"], target_modules=["query", "value"])
    peft.get_peft_model(model, lora).save_pretrained(directory / "adapter", save_embedding_layers=False)


def generate_text(words: list[str], label: int, rng: np.random.Generator) -> str:
    """Draws from the first two thirds of `words` for label 0, and from the last two thirds for label 1."""
    length = int(np.clip(MEDIAN_LENGTH * rng.lognormal(0, LENGTH_SIGMA), 4, MAX_LENGTH))
    third = len(words) // 3
    return " ".join(words[index] for index in label * third + rng.integers(2 * third, size=length - 2))


def write_split(client: str, split: str, texts: list[str], labels: np.ndarray, tokenizer: Tokenizer, directory: Path) -> None:
    for name in "texts", "data":
        (directory / name / split).mkdir(parents=True, exist_ok=True)
    rows = ({"client": client, "text": text, "label": int(label)} for text, label in zip(texts, labels, strict=True))
    (directory / "texts" / split / f"{client}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tokens = np.full((len(texts), MAX_LENGTH), PADDING_ID)
    for row, encoding in zip(tokens, tokenizer.encode_batch(texts), strict=True):
        row[: len(encoding.ids)] = encoding.ids
    np.savez(directory / "data" / split / f"{client}.npz", x=tokens, y=labels)


def write_workload(spec: Spec, directory: Path) -> None:
    rng = np.random.default_rng(spec.get("seed", 0))
    words = ["".join(rng.choice(list(string.ascii_lowercase), rng.integers(2, 9))) for _ in range(WORD_COUNT)]
    tokenizer = train_tokenizer(words)
    write_model(spec, tokenizer, directory)
    low, high = np.log(spec["texts"])
    for index, train_count in enumerate(np.exp(rng.uniform(low, high, spec["clients"])).astype(int)):
        for split, text_count in ("train", train_count), ("test", spec["test_rows"]):
            labels = rng.binomial(1, POSITIVE_RATE, text_count)
            texts = [generate_text(words, label, rng) for label in labels]
            write_split(f"c{index:03}", split, texts, labels, tokenizer, directory)
    experiment = build_experiment(spec, {"pretrained": "base", "adapter": "adapter"}, rng)
    experiment["data"] = {"path": "texts", "client": "client", "text": "text", "label": "label"}
    (directory / "experiment.yaml").write_text(yaml.safe_dump(experiment, sort_keys=False, default_flow_style=None))


if __name__ == "__main__":
    write_workload(json.loads(sys.argv[1]), Path(sys.argv[2]))
