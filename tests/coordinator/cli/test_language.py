import json
import sys

import peft
import pytest
import tokenizers
import torch
import transformers

import potluck
from benchmarks.rig.federation import free_port, run
from tests import samples

NAME, COMMIT = "tests/tiny", "a" * 40


@pytest.fixture
def base(tmp_path, monkeypatch):
    """A small GPT-2 with random weights, where a download would have put it."""
    repository = tmp_path / "hub" / "models--tests--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    words = tokenizers.models.WordLevel({word: n for n, word in enumerate(["<end>", *"abcdefgh"])}, "<end>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder = repository / "snapshots" / COMMIT
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(
        folder
    )
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=9, n_embd=32, n_layer=1, n_head=2, n_positions=16, bos_token_id=0, eos_token_id=0
    )
    (model := transformers.GPT2LMHeadModel(config)).save_pretrained(folder)
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    return model.eval()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_two_agents_adapt_a_language_model_on_their_own_text(base, federation, tmp_path):
    (tmp_path / "a.txt").write_text("a b c d e f g h\n" * 99)
    (tmp_path / "b.jsonl").write_text((json.dumps({"text": "a b c d e f g h " * 3}) + "\n") * 30)
    (tmp_path / "test.txt").write_text("c d e f g h a b\n" * 9)
    federation.serve()
    for name, file in (("a", "a.txt"), ("b", "b.jsonl")):
        federation.join(name, "--data", f"notes={tmp_path / file}")
    job = federation.submit(
        {
            "rounds": 3,
            "model": {"name": f"hf:{NAME}", "args": {"r": 4}},
            "data": {"local": "notes", "test": "test.txt", "sequence_length": 12},
            "train": {"lr": 0.02},
            "round": samples.everyone(2),
        }
    )
    rounds = federation.finish(job)["rounds"]
    assert rounds[-1]["metrics"]["perplexity"] < rounds[0]["metrics"]["perplexity"] < 9
    samples.one_error(federation.cli("export", "-o", tmp_path / "model.pt"), "cannot be TorchScript")
    assert federation.cli("export", "-o", tmp_path / "adapter").returncode == 0
    tokens = torch.tensor([[1, 2, 3, 4, 5, 6]])
    before = base(tokens, labels=tokens).loss
    adapted, ours = (
        peft.PeftModel.from_pretrained(base, tmp_path / "adapter"),
        potluck.load(tmp_path / "adapter"),
    )
    assert adapted(tokens, labels=tokens).loss < before
    assert ours.tokenizer("a b")["input_ids"] == [1, 2] and adapted.peft_config["default"].revision == COMMIT
    torch.testing.assert_close(adapted(tokens).logits, ours(tokens).logits)
    lora = sum(parameter.numel() for name, parameter in adapted.named_parameters() if "lora_" in name)
    assert rounds[0]["bytes_uncompressed"] == 2 * 2 * 4 * lora


def test_a_hub_that_is_away_is_worth_another_try(tmp_path):
    pytest.importorskip("transformers")
    program = (
        "from potluck.models.hub import ModelSpec, model_folder\n"
        "from potluck.transport.failures import failure_of\n"
        "try: model_folder(ModelSpec(name='hf:some/model'))\n"
        "except Exception as error: print(failure_of(error))"
    )
    away = {
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "HF_HOME": str(tmp_path),
        "no_proxy": "127.0.0.1",
    }
    shown = run(sys.executable, "-c", program, variables=away).stdout
    assert "hub_unreachable" in shown and "DECLINED" not in shown
