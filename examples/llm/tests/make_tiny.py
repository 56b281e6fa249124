"""Writes tiny.json: a seeded Llama and its tokenizers, and what transformers makes of them.

Usage: make_tiny.py > tiny.json
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

AWKWARD = [
    "Hello, world! It's 12345 o'clock; WE'LL see, they'Re 3.14159 (x)y.",
    "  two spaces,\ttab \n\n\n  indented\r\nline   \n",
    "naïve café 日本語のテキスト ١٢٣٤ ½² 👩‍👩‍👧 Ελληνικά हिन्दी",
    "a\u00a0b\u2003 c\u180e \u180ed\u0085e\u001c f\u00ad\u200b\x7f\x01\x04 ",
    "<|begin|>x <|end|><|end|> <|end <|end|>>",
    "[1,2]",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa !!!!!!!???\n\n1 22 333 4444",
]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 400,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 4.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
    "tie_word_embeddings": True,
}
PROMPT_LENGTHS = [5, 1, 19, 3, 14, 2, 7, 4]
TOKENS = 4
LOGIT_STRIDE = 20
WINDOWS = {"sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"]}
PENALTY = 1.5
DECOMPOSED = [
    "e\u0301",
    "\u1100\u1161 \u212b a\u0307\u0323 \ufb01",
    "<|end|>\u0338 o\u0308x \xf6x>",
]
MESSAGE = "\u2003 It's {{ text }} {% too %}\n"
TEMPLATES = [
    "{% for message in messages %}<{{ message.role }}>{{ message['content'] }}{% endfor %}",
    "{{ bos_token }}{{ messages[-1].content | trim }}{{ eos_token if add_generation_prompt }}\n",
    "  {% if tools %}\n{{ tools | tojson(indent=4) }}{% for a in b %}{% else %}{% endfor %}\n"
    "  {% elif not documents is none %}no{% else %}\r\n a\n\t{# note #}\n b {{- ' c' -}} \n d\n"
    "  {%+ endif +%}\n {{ '}}' }} {%- if 1 -%} e {% endif %}\n\n",
    r"""{{ 'a\n\'\\' "\u00e9\d" ~ 1 ~ none ~ true ~ absent }}{{ -7 % 3 + 2 * 3 - 1 }}""",
    "{% set ns = namespace(n=0, s='') %}{% set x = 'outer' %}"
    "{% for m in [{'role': 'system', 'more': {'a': 1}}] + messages %}{{ x }}{% set x = 'inner' %}"
    "{% set ns.n = ns.n + loop.index %}{{ loop.first }}{{ loop.last }}"
    "{{ m.get('more') is mapping }}{% endfor %}{{ x }}{{ ns.n }}",
    "{% set m = messages[0] %}{{ 'tool_calls' in m or m.tool_calls and absent.deeper }}"
    "{{ 'text' not in m.content }}{{ messages[1:] | length }}{{ m.content | length > 27 }}"
    "{{ absent.deeper if absent is defined else absent | default('d') }}{{ '' or 0 or 'z' }}"
    "{{ m.content.strip().startswith('It') }}{{ (m.role == 'user') != (0 % 2 == 0) }}"
    "{{ strftime_now('%%') if strftime_now is defined }}{% generation %}g{% endgeneration %}",
]


def styled(tokenizer: Tokenizer, style: str) -> Tokenizer:
    """The same vocabulary under the pre-tokenizer that llama.cpp calls `style`."""
    settings = json.loads(tokenizer.to_str())
    settings["model"]["ignore_merges"] = style == "llama-bpe"
    result = Tokenizer.from_str(json.dumps(settings))
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    only_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def split(numbers: str) -> list[Any]:
        return [pre_tokenizers.Split(Regex(WORDS + numbers + REST), "isolated"), only_bytes]

    steps = {
        "gpt-2": [gpt2],
        "smollm": [pre_tokenizers.Digits(individual_digits=True), gpt2],
        "llama-bpe": split(r"\p{N}{1,3}"),
        "qwen2": split(r"\p{N}"),
    }
    result.pre_tokenizer = pre_tokenizers.Sequence(steps[style])
    if style == "llama-bpe":
        first = result.id_to_token(0)
        template = processors.TemplateProcessing(f"{first} $A", special_tokens=[(first, 0)])
        result.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return result


def tokenizer_cases() -> dict[str, Any]:
    # Trained on unsplit text, so a cut that is missed or misplaced changes the ids.
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=396,
        special_tokens=["<|begin|>", "<|end|>", "<|end|>>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=5,
        show_progress=False,
    )
    tokenizer.train_from_iterator([text for text in AWKWARD if "<|" not in text], trainer)
    base = json.loads(tokenizer.to_str())
    # No merge leads to this, so only a tokenizer that takes whole words finds it.
    base["model"]["vocab"]["Ġindented"] = tokenizer.get_vocab_size()
    tokenizer = Tokenizer.from_str(json.dumps(base))

    cases: dict[str, Any] = {"texts": AWKWARD, "tokenizer": base}
    for style in ["gpt-2", "smollm", "llama-bpe", "qwen2"]:
        variant = styled(tokenizer, style)
        settings = json.loads(variant.to_str())
        patch = {key: settings[key] for key in ["pre_tokenizer", "post_processor"]}
        patch["model"] = {"ignore_merges": settings["model"]["ignore_merges"]}
        cases[style] = {"patch": patch, "ids": [variant.encode(text).ids for text in AWKWARD]}
    return cases | {"nfc": nfc_case(tokenizer), "chat": chat_case(styled(tokenizer, "llama-bpe"))}


def nfc_case(tokenizer: Tokenizer) -> dict[str, Any]:
    """With one added token that is found after normalising, and one before."""
    settings = json.loads(tokenizer.to_str())
    added, first = settings["added_tokens"], tokenizer.get_vocab_size()
    added.append(added[0] | {"id": first, "content": "o\u0308x", "normalized": True})
    added.append(added[0] | {"id": first + 1, "content": "x>"})
    patch = {"normalizer": {"type": "NFC"}, "added_tokens": added}
    normalising = styled(Tokenizer.from_str(json.dumps(settings | patch)), "gpt-2")
    patch["pre_tokenizer"] = json.loads(normalising.to_str())["pre_tokenizer"]
    ids = [normalising.encode(text).ids for text in DECOMPOSED]
    return {"patch": patch, "texts": DECOMPOSED, "ids": ids}


def chat_case(tokenizer: Tokenizer) -> dict[str, Any]:
    chat = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<|begin|>", eos_token="<|end|>"
    )
    messages = [{"role": "user", "content": MESSAGE}]
    answers = [
        chat.apply_chat_template(messages, chat_template=form, add_generation_prompt=True)
        for form in TEMPLATES
    ]
    texts = [chat.decode(answer["input_ids"]) for answer in answers]
    return {"message": MESSAGE, "templates": TEMPLATES, "texts": texts}


def minstd() -> Iterator[int]:
    """C++'s std::minstd_rand."""
    state = 1
    while True:
        state = state * 48271 % 2147483647
        yield state


def model_cases() -> dict[str, Any]:
    model = LlamaForCausalLM(LlamaConfig(**deepcopy(CONFIG))).eval()
    random = minstd()
    shapes = []
    for name, weight in model.named_parameters():
        values = torch.tensor([(next(random) % 255 - 127) / 512 for _ in range(weight.numel())])
        weight.copy_(values.view_as(weight) + (weight.dim() == 1))
        shapes.append([name, list(weight.shape)])

    prompts = [[next(random) % 397 for _ in range(length)] for length in PROMPT_LENGTHS]
    completions, last_logits = [], []
    for prompt in prompts:
        ids = list(prompt)
        for _ in range(TOKENS):
            logits = model(torch.tensor([ids])).logits[0, -1]
            best, second = logits.topk(2).values
            assert best - second > 1e-3, "rounding could change this choice"
            ids.append(int(logits.argmax()))
        completions.append(ids[len(prompt) :])
        last_logits.append([round(value, 6) for value in logits[::LOGIT_STRIDE].tolist()])
    longest = torch.tensor([max(prompts, key=len)])
    config = AutoConfig.for_model(**deepcopy(CONFIG) | WINDOWS | {"model_type": "ministral"})
    windowed = AutoModelForCausalLM.from_config(config).eval()
    windowed.load_state_dict(model.state_dict())
    penalised = model.generate(
        torch.tensor([prompts[3]]), max_new_tokens=TOKENS, repetition_penalty=PENALTY
    )
    frequencies = model.model.rotary_emb.inv_freq
    return {
        "config": CONFIG,
        "shapes": shapes,
        "rope_divisors": (500.0 ** (-torch.arange(16) / 16) / frequencies).tolist(),
        "prompts": prompts,
        "completions": completions,
        "logit_stride": LOGIT_STRIDE,
        "last_logits": last_logits,
        "longest_perplexity": float(model(longest, labels=longest).loss.exp()),
        "windows": WINDOWS,
        "windowed_perplexity": float(windowed(longest, labels=longest).loss.exp()),
        "penalty": PENALTY,
        "penalised_completion": penalised[0, len(prompts[3]) :].tolist(),
    }


if __name__ == "__main__":
    with torch.no_grad():
        cases = model_cases() | tokenizer_cases()
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in cases.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
