"""vLLM and SGLang on the CPU, with random weights and nothing that leaves the machine."""

from __future__ import annotations

import json
from pathlib import Path

from support.servers import HOST, Server

START_UP_S = 900
ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "SGLANG_HOST_IP": HOST,
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": HOST,
    "VLLM_NO_USAGE_STATS": "1",
}
# SGLang has no rotary embedding for a plain CPU, so the tests use GPT-2.
TINY = {
    "architectures": ["GPT2LMHeadModel"],
    "model_type": "gpt2",
    "n_embd": 128,
    "n_head": 2,
    "n_layer": 2,
    "vocab_size": 512,
    "bos_token_id": 2,
    "eos_token_id": 2,
}
DISTILGPT2 = TINY | {"n_embd": 768, "n_head": 12, "n_layer": 6, "vocab_size": 50257}


def make_model(folder: Path, config: dict = TINY) -> Path:
    """With a tokenizer whose words are w0, w1 and so on."""
    vocabulary = {f"w{number}": number for number in range(config["vocab_size"])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "w2"}
    model = folder / "model"
    model.mkdir()
    for name, value in ("config", config), ("tokenizer", tokenizer), ("tokenizer_config", settings):
        (model / f"{name}.json").write_text(json.dumps(value))
    return model


def real_distilgpt2() -> str:
    """Its folder. Prompts and grammars cost what they should only with a real tokenizer."""
    from huggingface_hub import snapshot_download

    return snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.txt"])


def vllm_server(box, *arguments, shape: dict = TINY, model=None, env: dict | None = None) -> Server:
    return Server(
        box,
        "vllm.entrypoints.cli.main",
        *("serve", model or make_model(box.folder, shape), "--served-model-name", "model"),
        *("--host", HOST, "--port", "PORT", "--load-format", "dummy", "--dtype", "float32"),
        *("--enforce-eager", "--max-model-len", "512", *arguments),
        env=ENVIRONMENT | (env or {}),
    )


def sglang_server(box, *arguments, model=None, env: dict | None = None) -> Server:
    # Over TCP, torch's store would listen on every interface.
    store = {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{box.folder}/store"}
    return Server(
        box,
        "sglang.launch_server",
        *("--model-path", model or make_model(box.folder), "--served-model-name", "model"),
        *("--host", HOST, "--port", "PORT", "--load-format", "dummy", "--dtype", "bfloat16"),
        *("--device", "cpu", "--attention-backend", "torch_native", "--max-total-tokens", "4096"),
        *("--context-length", "512", *arguments),
        env=ENVIRONMENT | store | (env or {}),
    )


def complete(server: Server, request_id: str | None = None, headers: dict | None = None, **more):
    body = {"model": "model", "prompt": "w5 hunter2 w7", "max_tokens": 16, "ignore_eos": True}
    headers = (headers or {}) | ({"X_Request_Id": request_id} if request_id else {})
    return server.request("/v1/completions", body | {"stream": True} | more, **headers)


def inject_stall(box, seconds: float) -> None:
    """Of the next step, in a server that has loaded tests/engines/stall.py."""
    (box.folder / "soon").write_text(str(seconds))
    (box.folder / "soon").rename(box.folder / "stall")
