"""vllm-project/vllm#25301.

Mechanism: all prompts are tokenized by an executor with a single thread. A short chat request
arrives just after a huge document, and waits its turn while the event loop is idle.
Wanted: the chat request was queued behind other work, which is tokenize on the executor's thread.
Settings: latency_ms=400 on the span "chat".
"""

WANT = {
    "cause": ["queue", "blocked"],
    "mentions": [
        'tokenize |tokenize"|tokenize,|tokenize.|embed_document|embedding',
        "executor|pool|queue|behind",
    ],
}
import asyncio
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import contprof

EXECUTOR = ThreadPoolExecutor(max_workers=1)


def tokenize(length):
    # Stands in for a native tokenizer, which releases the GIL.
    return hashlib.pbkdf2_hmac("sha256", b"prompt", b"vocabulary", length)


async def preprocess(length):
    return await asyncio.get_running_loop().run_in_executor(EXECUTOR, tokenize, length)


async def chat(number):
    began = time.monotonic()
    with contprof.span("chat", id=number):
        await preprocess(5_000)
        await asyncio.sleep(0.02)
    return time.monotonic() - began


async def embed_document():
    with contprof.span("embedding"):
        await preprocess(5_000_000)


async def main():
    contprof.trigger_on(latency_ms=400, span="chat")
    for number in range(30):
        await chat(number)
    document = asyncio.create_task(embed_document())
    await asyncio.sleep(0.02)
    print(f"the next chat took {await chat(30):.2f} s")
    await document
    for number in range(31, 90):
        await chat(number)


if __name__ == "__main__":
    asyncio.run(main())
