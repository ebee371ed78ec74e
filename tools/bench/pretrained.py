"""Times LoRA fine-tuning of pretrained models on one core, beside transformers with PEFT, and prints a Markdown table.

One client trains for one epoch on passages of Python's own documentation, whose lengths are log-normal. One peer pads each batch
to its longest text, and the other first sorts the texts by length. Both are timed after a warm-up step.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import yaml

from .simulators import run_module, run_starling

# Each workload's model, LoRA targets and columns.
WORKLOADS = {
    "roberta-base": ("FacebookAI/roberta-base", ["query", "value"], {"text": "text", "label": "label"}),
    "distilgpt2": ("distilbert/distilgpt2", ["c_attn"], {"text": "text"}),
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M", ["q_proj", "v_proj"], {"prompt": "prompt", "response": "response"}),
}
BATCH_SIZE = 8
MEDIAN_WORD_COUNT, LENGTH_SIGMA = 32, 0.6


def write_experiment(name: str, example_count: int, directory: Path) -> Path:
    model, targets, columns = WORKLOADS[name]
    words, rng = [word for word in topics["specialnames"].split() if word.isalpha()], random.Random(0)
    for split, count in ("train", example_count), ("test", 2):
        lines = []
        for index in range(count):
            length = max(4, round(MEDIAN_WORD_COUNT * rng.lognormvariate(0, LENGTH_SIGMA)))
            start = rng.randrange(len(words) - length)
            middle = start + length // 2
            prompt, response = " ".join(words[start:middle]), " " + " ".join(words[middle : start + length])
            row = {"text": prompt + response, "label": index % 2, "prompt": prompt, "response": response}
            lines.append(json.dumps({"client": "a"} | {column: row[column] for column in columns}) + "\n")
        (directory / "data" / split).mkdir(parents=True)
        (directory / "data" / split / "client.jsonl").write_text("".join(lines))
    experiment = {
        "data": {"path": "data", "client": "client", **columns},
        "model": {"pretrained": model, "lora": {"rank": 8, "alpha": 16, "targets": targets}},
        "train": {"batch_size": BATCH_SIZE, "shuffle": False, "optimizer": {"name": "adam", "lr": 1e-4}},
        "rounds": 1,
    }
    path = directory / "experiment.yaml"
    path.write_text(yaml.safe_dump(experiment))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pretrained", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=list(WORKLOADS))
    parser.add_argument("--product", required=True, help="the starling binary")
    parser.add_argument("--examples", type=int, default=64, help="the number of texts")
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    print("| workload | tokens | padded | PEFT, tokens/s | sorted | Starling | ratio | to sorted | PEFT, MB | Starling, MB |")
    print("| --- |" + " ---: |" * 9)
    ratios = []
    for name in args.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as directory:
            experiment = write_experiment(name, args.examples, Path(directory))
            output, peer_cost = run_module("peer_peft", experiment)
            peer, starling = json.loads(output), run_starling(args.product, experiment, "--workers", "1")
        if starling["train_examples"] != args.examples:
            raise SystemExit(f"{name}: Starling trained on {starling['train_examples']} examples, not {args.examples}")
        seconds = [peer["padded_seconds"], peer["sorted_seconds"], starling["train_seconds"]]
        ratios.append(seconds[0] / seconds[2])
        cells = [name, peer["token_count"], peer["padded_token_count"]]
        cells += [f"{peer['token_count'] / each:.0f}" for each in seconds]
        cells += [f"{each / seconds[2]:.2f}x" for each in seconds[:2]]
        cells += [f"{cost['peak_bytes'] / 1e6:.0f}" for cost in (peer_cost, starling)]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x.")


if __name__ == "__main__":
    main()
