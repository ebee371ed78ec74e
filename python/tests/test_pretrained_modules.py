"""transformers and PEFT modules as pretrained models, against the same training in PyTorch."""

import copy
import json
import subprocess
from pathlib import Path

import pytest
import torch

import starling
from _starling_binary import find_binary

transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")

VOCAB, LENGTH, LR = 23, 6, 0.3
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12, "initializer_range": 0.3}
TRAIN = {"epochs": 2, "batch_size": 0, "optimizer": {"name": "sgd", "lr": LR}}


def create_model(class_name, lora=None):
    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    sizes = SIZES | {"image_size": 4, "patch_size": 2, "num_key_value_heads": 2}
    config = model_class.config_class(vocab_size=VOCAB, pad_token_id=0, bos_token_id=1, eos_token_id=2, num_labels=3, **sizes)
    config.update({key: 0.0 for key, value in config.to_dict().items() if "drop" in key and isinstance(value, float)})
    model = model_class(config)
    return model if lora is None else peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=4, **lora))


def create_examples(class_name, seed=1):
    generator = torch.Generator().manual_seed(seed)
    classes = torch.randint(3, (5,), generator=generator)
    if class_name.startswith("ViT"):
        return {"pixel_values": torch.randn(5, 3, 4, 4, generator=generator), "labels": classes}
    mask = torch.arange(LENGTH) < torch.tensor([6, 3, 4, 2, 5])[:, None]
    ids = torch.randint(3, VOCAB, mask.shape, generator=generator) * mask
    labels = classes if class_name.endswith("Classification") else ids.masked_fill(~mask, -100)
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}


def train_in_transformers(model, examples):
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=LR)
    for _ in range(TRAIN["epochs"]):
        optimizer.zero_grad()
        model(**examples).loss.backward()
        optimizer.step()
    return model


def read_model_name(result):
    return "pretrained" if (result.directory / "pretrained").is_dir() else "traced"


@pytest.mark.parametrize(
    ("class_name", "lora"),
    [
        ("BertForSequenceClassification", None),
        ("DistilBertForSequenceClassification", {"task_type": "SEQ_CLS", "target_modules": ["q_lin", "v_lin"]}),
        ("RobertaForSequenceClassification", {}),  # whose head is frozen
        ("GPT2LMHeadModel", None),
        ("LlamaForCausalLM", {"task_type": "CAUSAL_LM", "target_modules": "all-linear"}),
        ("ViTForImageClassification", None),
    ],
)
def test_training_matches_pytorch(class_name, lora):
    model, examples = create_model(class_name, lora), create_examples(class_name)
    result = starling.run(data=starling.FederatedDataset({"a": examples}, {"a": examples}), model=model, rounds=1, train=TRAIN)
    expected = train_in_transformers(model, examples)
    assert read_model_name(result) == "pretrained"
    torch.testing.assert_close(result.state_dict(), dict(expected.state_dict()), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "algorithm", ["ffa-lora", "fedsa-lora", "fedex-lora", {"name": "flexlora", "ranks": [1, 2]}, "flora", "ditto"]
)
def test_state_dict_has_the_evaluated_loss(algorithm):
    model = create_model("GPT2LMHeadModel", {"task_type": "CAUSAL_LM", "fan_in_fan_out": True})
    train = {client: create_examples("GPT2LMHeadModel", seed) for seed, client in enumerate("ab")}
    result = starling.run(
        data=starling.FederatedDataset(train, {"a": train["a"]}), model=model, algorithm=algorithm, rounds=2, train=TRAIN
    )
    initial_loss, is_personal = model(**train["a"]).loss.item(), "personal" in result.summary
    model.load_state_dict(result.state_dict("a" if is_personal else None))
    loss = model(**train["a"]).loss.item()
    assert loss == pytest.approx(result.summary["personal" if is_personal else "shared"]["loss"], rel=1e-5)
    assert loss < initial_loss


def test_simulation_accepts_its_own_state_dict():
    model = create_model("GPT2LMHeadModel", {"fan_in_fan_out": True})
    train = {client: create_examples("GPT2LMHeadModel", seed) for seed, client in enumerate("ab")}
    with starling.Simulation(
        data=starling.FederatedDataset(train, train), model=model, algorithm="fedex-lora", train=TRAIN
    ) as sim:
        sim.run_round()
        state, expected = sim.get_global_model(), sim.evaluate_model()["shared.loss"]
        sim.run_round()
        assert sim.evaluate_model(state)["shared.loss"] == pytest.approx(expected, rel=1e-6)


def test_resume_needs_the_same_weights():
    model, examples = create_model("LlamaForCausalLM", {}), create_examples("LlamaForCausalLM")
    arguments = {"data": starling.FederatedDataset({"a": examples}), "model": model, "algorithm": "flora", "train": TRAIN}
    starling.run(**arguments, rounds=1, output_directory="run")
    resumed = starling.run(**arguments, rounds=2, output_directory="run", resume=True)
    torch.testing.assert_close(resumed.state_dict(), starling.run(**arguments, rounds=2).state_dict(), atol=0, rtol=0)
    model.load_state_dict(resumed.state_dict())
    with pytest.raises(ValueError, match="has changed"):
        starling.run(**arguments, rounds=3, output_directory="run", resume=True)


def test_directory_with_examples_of_unequal_lengths():
    model, examples = create_model("LlamaForCausalLM"), create_examples("LlamaForCausalLM")
    model.save_pretrained("base")
    rows = [{"input_ids": ids[ids > 0], "labels": ids[ids > 0]} for ids in examples["input_ids"]]
    result = starling.run(
        data=starling.FederatedDataset({"a": rows}, {"a": rows}), model={"pretrained": "base", "lora": {}}, rounds=0
    )
    assert result.summary["shared"]["loss"] == pytest.approx(model(**examples).loss.item(), rel=1e-5)


def test_text_section_uses_the_tokenizer():
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({w: i for i, w in enumerate(["[PAD]", "[UNK]", "red", "blue"])}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")
    texts, model = ["red blue red", "blue"] * 5, create_model("BertForSequenceClassification", {"task_type": "SEQ_CLS"})
    Path("texts.jsonl").write_text("".join(json.dumps({"site": "a", "text": t, "y": i % 2}) + "\n" for i, t in enumerate(texts)))
    data = {"path": "texts.jsonl", "client": "site", "text": "text", "label": "y", "test_fraction": 0}
    with pytest.raises(ValueError, match="tokenizer"):
        starling.run(data=data, model=model)
    result = starling.run(data=data, model={"module": model, "tokenizer": tokenizer}, rounds=1, train=TRAIN, eval={"train": True})
    model.load_state_dict(result.state_dict())
    loss = model(**tokenizer(texts, padding=True, return_tensors="pt"), labels=torch.arange(10) % 2).loss.item()
    assert result.summary["train_split"]["shared"]["loss"] == pytest.approx(loss, rel=1e-5)


def test_modified_module_is_not_read_as_pretrained(caplog):
    model, examples = create_model("GPT2LMHeadModel"), create_examples("GPT2LMHeadModel")
    model.transformer.drop.p = 0.5
    result = starling.run(data=starling.FederatedDataset({"a": examples}, {"a": examples}), model=model, rounds=0)
    assert read_model_name(result) == "traced" and "transformer.drop differs" in caplog.text
    assert result.summary["shared"]["loss"] == pytest.approx(model.eval()(**examples).loss.item(), rel=1e-5)


def compute_own_loss(model, x, y):
    return model(**x, labels=y).loss


class OwnLossFedAvg(starling.Algorithm):
    def train_client(self, client, state, message):
        return starling.Delta(client.fit(message, loss=compute_own_loss) - message, client.example_count)


@pytest.mark.parametrize(
    "arguments",
    [
        {"backend": "native"},
        {"backend": "torch"},
        {"backend": "native", "train": TRAIN | {"loss": compute_own_loss}},
        {"backend": "native", "algorithm": OwnLossFedAvg},
    ],
)
def test_traced_language_model_predicts_the_next_token(arguments):
    model, examples = create_model("MistralForCausalLM"), create_examples("MistralForCausalLM")
    data = starling.FederatedDataset({"a": examples}, {"a": examples})
    result = starling.run(data=data, model=model, rounds=1, workers=1, **{"train": TRAIN} | arguments)
    expected = train_in_transformers(model, examples)
    torch.testing.assert_close(result.state_dict(), dict(expected.state_dict()), atol=2e-5, rtol=1e-4)
    targets = examples["labels"][:, 1:]
    is_correct = expected(**examples).logits[:, :-1].argmax(2) == targets
    assert result.summary["shared"]["accuracy"] == pytest.approx(is_correct[targets != -100].float().mean().item())


def test_labels_of_a_bidirectional_model_are_not_shifted():
    model, examples = create_model("BertForMaskedLM").eval(), create_examples("BertForMaskedLM")
    result = starling.run(data=starling.FederatedDataset({"a": examples}, {"a": examples}), model=model, rounds=0)
    assert result.summary["shared"]["loss"] == pytest.approx(model(**examples).loss.item(), rel=1e-5)


def test_trainer_needs_shifted_labels():
    model, examples = create_model("GPT2LMHeadModel"), create_examples("GPT2LMHeadModel")
    with pytest.raises(ValueError, match="train.trainer gets no shift"):
        starling.run(data=starling.FederatedDataset({"a": examples}), model=model, train={"trainer": lambda *_: None})


@pytest.mark.parametrize("algorithm", ["fedex-lora", {"name": "flora", "ranks": [3, 1]}])
def test_changed_base_exports_as_a_merged_model(algorithm):
    model = create_model("GPT2LMHeadModel", {"fan_in_fan_out": True, "target_modules": "all-linear"})
    train = {client: create_examples("GPT2LMHeadModel", seed) for seed, client in enumerate("ab")}
    data = starling.FederatedDataset(train, {"a": train["a"]})
    result = starling.run(data=data, model=model, algorithm=algorithm, rounds=2, train=TRAIN)
    subprocess.run([find_binary(), "export", result.directory, "-o", "merged"], check=True)
    merged = transformers.AutoModelForCausalLM.from_pretrained("merged")
    assert merged(**train["a"]).loss.item() == pytest.approx(result.summary["shared"]["loss"], rel=1e-5)
