"""Export SmolLM2-135M-Instruct with TICO, ready to merge: export_smollm2.py FOLDER

It writes prefill.circle (32 tokens a step), decode.circle (one token a step) and calibration.txt. Both models take
(tokens, positions, caches...) and give (logits, caches...), with room for 256 tokens.
"""

import sys
from pathlib import Path

import tico
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer, DynamicCache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS = 256
PREFILL_TOKENS = 32
MASKED = -1e9


def grouped_attention(_module, query, key, value, mask, scaling, **_):
    """Attention that folds the heads which share a cache into rows, where transformers would copy the cache."""
    _, heads, count, width = query.shape
    groups = key.shape[1]
    rows = (query * scaling).reshape(groups, -1, width)
    scores = torch.bmm(rows, key.reshape(groups, SLOTS, width).transpose(1, 2))
    weights = torch.softmax(scores.reshape(1, heads, count, SLOTS) + mask, dim=-1)
    mixed = torch.bmm(weights.reshape(groups, -1, SLOTS), value.reshape(groups, SLOTS, width))
    return mixed.reshape(1, heads, count, width).transpose(1, 2), None


class SlotCache(DynamicCache):
    """Caches of a fixed size. Slot `i` takes row `sources[i]` of the old rows followed by the new ones."""

    def __init__(self, past, sources):
        super().__init__()
        self.past = past
        self.sources = sources
        self.written = []

    def update(self, keys, values, layer, *_, **__):
        pair = [self.write(self.past[2 * layer], keys), self.write(self.past[2 * layer + 1], values)]
        self.written += pair
        return pair

    def write(self, old, new):
        return torch.cat([old, new], dim=2).index_select(2, self.sources)


class Step(torch.nn.Module):
    """Reads tokens at consecutive positions. The mask follows from the positions, so it is no input."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, positions, *caches):
        count = tokens.shape[1]
        slots = torch.arange(SLOTS, dtype=torch.float32)  # onert selects among floats only.
        places = positions.float().view(count)
        is_new = torch.logical_and(places[:1] <= slots, slots <= places[-1:])
        sources = torch.where(is_new, slots + SLOTS - places[:1], slots)
        cache = SlotCache(caches, sources.to(torch.int32))
        mask = torch.where(slots.view(1, 1, 1, SLOTS) <= places.view(1, 1, count, 1), 0.0, MASKED)
        result = self.model(tokens, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True)
        return (result.logits, *cache.written)


def export(model, count, path):
    config = model.config
    tokens = torch.zeros(1, count, dtype=torch.int32)
    positions = torch.arange(count, dtype=torch.int32).view(1, count)
    shape = (1, config.num_key_value_heads, SLOTS, config.head_dim)
    caches = [torch.zeros(shape) for _ in range(2 * config.num_hidden_layers)]
    options = tico.CompileConfigV1()
    options.circle_optimize = False  # It would take 20 minutes; `circle2circle -O1` does that work.
    tico.convert(Step(model).eval(), (tokens, positions, *caches), config=options).save(str(path))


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
    AttentionInterface.register("grouped", grouped_attention)
    model.set_attn_implementation("grouped")
    export(model, PREFILL_TOKENS, folder / "prefill.circle")
    export(model, 1, folder / "decode.circle")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
