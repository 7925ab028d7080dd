"""Real GGUF models for tests, converted from the safetensors on Hugging Face and kept between runs."""

import fcntl
import json
from collections.abc import Callable
from pathlib import Path

from tests.support.components import COMPONENTS, component, missing

LLAMA_SERVER = COMPONENTS / "llama/bin/llama-server"


def embedding_model() -> Path:
    return _converted("sentence-transformers/all-MiniLM-L6-v2", "bert", _describe_bert)


def chat_model() -> Path:
    return _converted("HuggingFaceTB/SmolLM2-360M-Instruct", "llama", _describe_llama)


def _converted(repository: str, architecture: str, describe: Callable) -> Path:
    component("llama/bin/llama-server")
    target = COMPONENTS / "models" / f"{repository.partition('/')[2]}.gguf"
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _convert(repository, architecture, describe, target.with_suffix(".part"))
            target.with_suffix(".part").rename(target)
    return target


def _convert(repository: str, architecture: str, describe: Callable, target: Path) -> None:
    import gguf
    from huggingface_hub import hf_hub_download

    try:
        config, tokenizer, weights = (
            Path(hf_hub_download(repository, name)).read_bytes()
            for name in ("config.json", "tokenizer.json", "model.safetensors")
        )
    except Exception as error:
        missing(f"the model {repository} ({type(error).__name__})")
    config, tokenizer = json.loads(config), json.loads(tokenizer)
    writer = gguf.GGUFWriter(target, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_token_types([gguf.TokenType["CONTROL" if t in special else "NORMAL"] for t in vocabulary])
    describe(writer, config, tokenizer, vocabulary)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config["num_hidden_layers"])
    for source, values in _tensors(weights):
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if name is None or source.startswith("pooler."):
            continue
        if architecture == "llama" and name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves.
            half_head = config["hidden_size"] // config["num_attention_heads"] // 2
            values = values.reshape(-1, 2, half_head, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2 and not name.startswith(("position_embd", "token_types")):
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(weights: bytes):
    import numpy
    import safetensors

    for name, tensor in sorted(safetensors.deserialize(weights)):
        if tensor["dtype"] == "BF16":  # numpy has no such type: it is the upper half of a float32.
            widened = numpy.frombuffer(tensor["data"], "<u2").astype("<u4") << 16
            yield name, widened.view("<f4").reshape(tensor["shape"])
        elif tensor["dtype"] == "F32":
            yield name, numpy.frombuffer(tensor["data"], "<f4").reshape(tensor["shape"])


def _describe_bert(writer, config, tokenizer, vocabulary) -> None:
    import gguf

    def piece(token: str) -> str:  # llama.cpp marks the start of a word, where BERT marks its continuation.
        if token.startswith("[") and token.endswith("]"):
            return token
        return token[2:] if token.startswith("##") else f"▁{token}"

    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([piece(token) for token in vocabulary])
    writer.add_token_type_count(config["type_vocab_size"])


def _describe_llama(writer, config, tokenizer, vocabulary) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


if __name__ == "__main__":
    print(embedding_model(), chat_model(), sep="\n")
