"""python -m bench.loop_peft FILE DEVICE PRECISION: FedAvg of LoRA adapters with PEFT on one device, a client at a time.

`prepare_lora.py` writes FILE. Batches stay on the device, each padded to its longest text. Adam is fused, attention is
`scaled_dot_product_attention`, and the host does not synchronize with the device within a round.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from .common import Arrays, Experiment
from .tuned import EVALUATION_BATCH_SIZE, create_autocast, open_device, synchronize


class Batch(NamedTuple):
    tokens: Tensor
    mask: Tensor  # [texts, 1, length, length]; given two axes, transformers synchronizes to test for padding
    labels: Tensor


def load_model(directory: Path) -> Any:
    base = transformers.AutoModelForSequenceClassification.from_pretrained(directory / "base", attn_implementation="sdpa")
    model = peft.PeftModel.from_pretrained(base, directory / "adapter", is_trainable=True, torch_device="cpu")
    for layer in model.modules():
        if precision == "bf16" and isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            layer.bfloat16()  # autocast would convert the frozen weights in every step
    return model.to(device).train()


def upload_batches(arrays: Arrays, batch_size: int) -> Iterator[Batch]:
    for tokens, labels in zip(*(torch.from_numpy(array).split(batch_size) for array in arrays), strict=True):
        mask = tokens != model.config.pad_token_id
        length = int(mask.sum(1).max())
        mask = mask[:, None, None, :length].expand(-1, 1, length, -1)
        yield Batch(*(tensor.contiguous().to(device) for tensor in (tokens[:, :length], mask, labels)))


def compute_logits(batch: Batch) -> Tensor:
    with create_autocast(device, precision):
        return model(input_ids=batch.tokens, attention_mask=batch.mask).logits.float()


def train_round(index: int) -> None:
    total = [torch.zeros_like(weight) for weight in weights]
    for name, share in plans[index]:
        torch._foreach_copy_(weights, shared)
        optimizer = torch.optim.Adam(weights, job.lr, fused=True)
        for batch in batches[name]:
            with torch.enable_grad():
                F.cross_entropy(compute_logits(batch), batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch._foreach_add_(total, weights, alpha=share)
    shared[:] = total
    torch._foreach_copy_(weights, shared)
    synchronize(weights[0])


def evaluate_model() -> Iterator[tuple[float, int]]:
    for batch in upload_batches(job.test, EVALUATION_BATCH_SIZE):
        logits = compute_logits(batch)
        yield float(F.cross_entropy(logits, batch.labels, reduction="sum")), int((logits.argmax(1) == batch.labels).sum())


path, precision = Path(sys.argv[1]), sys.argv[3]
job, device = Experiment(path), open_device(sys.argv[2], precision)
if not job.adam or job.clip:
    raise ValueError("this peer requires train.optimizer adam and train.clip_norm 0")
model = load_model(path.parent)
weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
shared = [weight.clone() for weight in weights]
batches = {name: list(upload_batches(arrays, job.batch)) for name, arrays in job.train.items()}
plans = [job.balance(cohort, 1)[0] for cohort in job.cohorts]
job.run(train_round, evaluate_model)
