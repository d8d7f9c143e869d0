"""Downloads SmolLM2-135M-Instruct and writes it as one file for llama.cpp.

pip install gguf huggingface-hub
python tests/agents/make_local_model.py smollm2.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tensors_in(file):
    """Each bfloat16 tensor of a safetensors file, as float32."""
    content = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(content[:8], "little")
    for name, tensor in json.loads(bytes(content[8:start])).items():
        if name != "__metadata__":
            first, last = (start + offset for offset in tensor["data_offsets"])
            halves = np.array(content[first:last]).view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def describe(writer, config, tokenizer):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens, special = (
        sorted(vocabulary, key=vocabulary.get),
        {each["content"] for each in tokenizer["added_tokens"]},
    )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def main(target):
    folder = Path(
        snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
    )
    config, tokenizer = (
        json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(target, "llama")
    describe(writer, config, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors_in(folder / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, where transformers pairs the two halves of a head.
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        stored = tensor if tensor.ndim == 1 else tensor.astype(np.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
