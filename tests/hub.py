"""Tiny models with random weights, where a download from the Hub would have put them."""

import json

COMMIT = "a" * 40
WRITER, READER, VIEWER = "hf:tests/writer", "hf:tests/reader", "hf:tests/viewer"
WORDS = ["<end>", *"abcdefgh", "user", "assistant", "system"]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def fill(cache):
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<end>")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", chat_template=TEMPLATE
    )
    sizes = {"vocab_size": len(WORDS), "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"max_position_embeddings": 32, "bos_token_id": 0, "eos_token_id": 0}
    models = {
        WRITER: transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **ends)),
        READER: transformers.BertModel(transformers.BertConfig(**sizes, **ends, intermediate_size=32)),
        VIEWER: transformers.ResNetForImageClassification(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=5)
        ),
    }
    for name, model in models.items():
        repository = cache / f"models--{name[3:].replace('/', '--')}"
        model.save_pretrained(folder := repository / "snapshots" / COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(COMMIT)
        if name == VIEWER:
            sizing = {
                "size": {"shortest_edge": 16},
                "crop_pct": 0.8,
                "image_mean": [0.5] * 3,
                "image_std": [0.2] * 3,
            }
            (folder / "preprocessor_config.json").write_text(json.dumps(sizing))
        else:
            tokenizer.save_pretrained(folder)
