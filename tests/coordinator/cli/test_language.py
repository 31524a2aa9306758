import json
import sys

import peft
import pytest
import torch
import transformers

import potluck
from benchmarks.rig.federation import AGENT, COORDINATOR, free_port, run
from tests import samples
from tests.hub import COMMIT, READER, WORDS, WRITER
from tests.jobs import table


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_two_agents_adapt_a_language_model_on_their_own_text(hub, federation, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(WRITER[3:]).eval()
    (tmp_path / "a.txt").write_text("a b c d e f g h\n" * 99)
    (tmp_path / "b.jsonl").write_text((json.dumps({"text": "a b c d e f g h " * 3}) + "\n") * 30)
    (tmp_path / "test.txt").write_text("c d e f g h a b\n" * 9)
    federation.serve()
    for name, file in (("a", "a.txt"), ("b", "b.jsonl")):
        federation.join(name, "--data", f"notes={tmp_path / file}")
    job = federation.submit(
        {
            "rounds": 3,
            "model": {"name": WRITER, "args": {"r": 4}},
            "data": {"local": "notes", "test": "test.txt", "sequence_length": 12},
            "train": {"lr": 0.02},
            "round": samples.everyone(2),
        }
    )
    rounds = federation.finish(job)["rounds"]
    assert rounds[-1]["metrics"]["perplexity"] < rounds[0]["metrics"]["perplexity"] < len(WORDS)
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
        "from potluck.hub import Repository\n"
        "from potluck.transport.failures import failure_of\n"
        "try: Repository.of('hf:some/model').folder()\n"
        "except Exception as error: print(failure_of(error))"
    )
    away = {
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "HF_HOME": str(tmp_path),
        "no_proxy": "127.0.0.1",
    }
    shown = run(sys.executable, "-c", program, variables=away).stdout
    assert "hub_unreachable" in shown and "DECLINED" not in shown


@pytest.mark.slow
def test_the_demo_trains_a_text_classifier_on_shared_out_data_and_predict_takes_a_sentence(
    hub, federation, tmp_path
):
    data = table(
        tmp_path / "a.csv",
        text=["a b", "b a b", "g h", "h g h g"] * 30,
        category=["up", "up", "down", "down"] * 30,
    )
    job = federation.job_file(
        {
            "rounds": 3,
            "model": {"name": READER},
            "data": {"local": "x"},
            "train": {"lr": 0.005, "local_steps": 15},
        }
    )
    done = run(
        *COORDINATOR, "demo", job, "--agents", 2, "--dirichlet", 50, "--data", data, "-o", tmp_path / "out"
    )
    assert "task: classification of category, from the text in text" in done.stdout, done.stderr
    assert run(*AGENT, "predict", tmp_path / "out", "g h").stdout.startswith("g h: down (")
