"""The tiny model's processor and randomly initialised weights, for each model family."""

import re
from typing import Any

import transformers
from tokenizers.pre_tokenizers import ByteLevel

from mmgrpo.data.circles import QUESTION
from mmgrpo.settings.families import QWEN2_5_VL, QWEN3_5, QWEN3_VL, Family

WIDTH = 128
VOCABULARY_SIZE = 384
END_OF_TURN = "<|im_end|>"
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
CHAT_TEMPLATE = """\
{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}
{%- if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content %}
{{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}
{%- endfor %}{% endif %}{{ '<|im_end|>\\n' }}
{%- endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""


def build_tokenizer() -> Any:
    """Bytes, so that any text can be read, plus the demo's words, so that its prompts stay short."""
    tokens = sorted(ByteLevel.alphabet())
    merges = []
    for word in re.findall(r" ?[A-Za-z]+", f"user\nassistant\n{QUESTION}"):
        spelled = word.replace(" ", "Ġ")  # how byte-level BPE writes a space
        for end in range(2, len(spelled) + 1):
            if spelled[:end] not in tokens:
                tokens.append(spelled[:end])
                merges.append((spelled[: end - 1], spelled[end - 1]))
    tokenizer = transformers.Qwen2Tokenizer(
        vocab={token: index for index, token in enumerate(tokens)},
        merges=merges,
        unk_token=None,
        eos_token=END_OF_TURN,
        pad_token="<|endoftext|>",
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", *VISION_TOKENS.values()]})
    # vLLM masks logits past the tokenizer's end and the actor doesn't, which would show as a log-prob gap.
    tokenizer.add_tokens([f"<|spare_{index}|>" for index in range(len(tokenizer), VOCABULARY_SIZE)])
    tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


def build_processor(family: Family) -> Any:
    patches = {
        "patch_size": family.patch_pixels,
        "merge_size": 2,
        "temporal_patch_size": 2,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.5, 0.5, 0.5],
        "size": {"shortest_edge": family.grid_pixels**2, "longest_edge": 512**2},
    }
    older = family is QWEN2_5_VL
    processor = transformers.Qwen2_5_VLProcessor if older else transformers.Qwen3VLProcessor
    video_processor = transformers.Qwen2VLVideoProcessor if older else transformers.Qwen3VLVideoProcessor
    return processor(
        tokenizer=build_tokenizer(),
        image_processor=transformers.Qwen2VLImageProcessor(**patches),
        video_processor=video_processor(**patches),
        chat_template=CHAT_TEMPLATE,
    )


def build_model(family: Family, tokenizer: Any) -> Any:
    rope: dict[str, Any] = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [6, 5, 5]}
    text: dict[str, Any] = {
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "rope_parameters": rope,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    vision: dict[str, Any] = {
        "depth": 2,
        "hidden_size": WIDTH // 2,
        "intermediate_size": WIDTH,
        "out_hidden_size": WIDTH,
        "num_heads": 2,
        "patch_size": family.patch_pixels,
    }
    if family is QWEN2_5_VL:
        vision |= {"fullatt_block_indexes": [1], "window_size": 2 * family.grid_pixels}
    else:
        rope["mrope_interleaved"] = True
        vision["num_position_embeddings"] = 64
        if family is QWEN3_5:
            rope |= {"partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]}
            text |= {
                "head_dim": 64,
                "layer_types": ["linear_attention", "full_attention"],
                "linear_key_head_dim": 32,
                "linear_value_head_dim": 32,
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 4,
            }
        else:
            text["head_dim"] = 32
            vision["deepstack_visual_indexes"] = [0]
    config = transformers.AutoConfig.for_model(
        family.model_type,
        text_config=text,
        vision_config=vision,
        # Small Qwen models tie them and large ones don't; the weight sync and the export must handle both.
        tie_word_embeddings=family is not QWEN3_VL,
        **{key: tokenizer.convert_tokens_to_ids(token) for key, token in VISION_TOKENS.items()},
    )
    return transformers.AutoModelForImageTextToText.from_config(config)
