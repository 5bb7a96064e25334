"""Export SmolLM2-135M-Instruct with TICO, ready to merge: export_smollm2.py FOLDER

It writes prefill.circle (32 tokens a step), decode.circle (one token a step) and calibration.txt. Both models take
(tokens, positions, mask, caches...), with room for 256 tokens, and give (logits, each cache's new rows...).

Once the weights are 4 bits wide, moving the caches about would be a good part of a step. So a step only reads them,
in the layout that onert multiplies without a copy, and whoever runs it writes the new rows in.
"""

import sys
from pathlib import Path

import tico
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS = 256
PREFILL_TOKENS = 32


def cached_attention(module, query, key, value, mask, *, scaling, caches, new_rows, **_):
    """Attention to the caches, and then to the new tokens. Heads that share a cache are rows of one product."""
    _, heads, count, width = query.shape
    groups = key.shape[1]
    old_keys = caches[2 * module.layer_idx]  # [groups, SLOTS, width]
    old_values = caches[2 * module.layer_idx + 1]  # [groups, width, SLOTS]
    keys = key.reshape(groups, count, width)
    values = value.reshape(groups, count, width).transpose(1, 2)
    new_rows += [keys, values]

    rows = (query * scaling).reshape(groups, -1, width)
    scores = torch.cat([times_transposed(rows, old_keys), times_transposed(rows, keys)], dim=2)
    weights = torch.softmax(scores.reshape(1, heads, count, -1) + mask, dim=-1).reshape(scores.shape)
    mixed = times_transposed(weights[:, :, :SLOTS], old_values) + times_transposed(weights[:, :, SLOTS:], values)
    return mixed.reshape(1, heads, count, width).transpose(1, 2), None


def times_transposed(left, right):
    return torch.bmm(left, right.transpose(1, 2))


class Step(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, positions, mask, *caches):
        new_rows = []
        # transformers hands the keywords that it does not know on to the attention.
        result = self.model(tokens, mask, positions, use_cache=False, caches=caches, new_rows=new_rows)
        return (result.logits, *new_rows)


def export(model, count, path):
    config = model.config
    tokens = torch.zeros(1, count, dtype=torch.int32)
    positions = torch.arange(count, dtype=torch.int32).view(1, count)
    mask = torch.zeros(1, 1, count, SLOTS + count)
    caches = []
    for _ in range(config.num_hidden_layers):
        caches.append(torch.zeros(config.num_key_value_heads, SLOTS, config.head_dim))
        caches.append(torch.zeros(config.num_key_value_heads, config.head_dim, SLOTS))
    options = tico.CompileConfigV1()
    options.circle_optimize = False  # It would take 20 minutes; `circle2circle -O1` does that work.
    tico.convert(Step(model).eval(), (tokens, positions, mask, *caches), config=options).save(str(path))


def write_calibration_text(model, path):
    """The model's own answers to our questions: text like that which it will have to continue."""
    tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left")
    questions = Path(__file__).with_name("questions.txt").read_text().splitlines()
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    torch.manual_seed(0)
    talks = model.generate(**prompts, max_new_tokens=160, do_sample=True, temperature=0.8)
    start = prompts["input_ids"].shape[1]
    answers = tokenizer.batch_decode(talks[:, start:], skip_special_tokens=True)
    turns = [
        f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}<|im_end|>\n"
        for question, answer in zip(questions, answers, strict=True)
    ]
    path.write_text("".join(turns), encoding="utf-8")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval().requires_grad_(False)
    write_calibration_text(model, folder / "calibration.txt")
    AttentionInterface.register("cached", cached_attention)
    model.set_attn_implementation("cached")
    export(model, PREFILL_TOKENS, folder / "prefill.circle")
    export(model, 1, folder / "decode.circle")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
