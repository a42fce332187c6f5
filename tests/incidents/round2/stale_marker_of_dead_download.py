"""huggingface/huggingface_hub#2543 (explained in #3944).

Mechanism: where flock is missing, a download is guarded by a file that only has to exist. An
earlier job was killed in mid-download and left the file, so this one polls for it for ever.
Wanted: claim_download keeps sleeping and retrying, for a file that never goes away.
Settings: stall_s=2. The killed job ended before the recording began.
"""

WANT = {
    "cause": ["blocked", "dead", "deadlock"],
    "mentions": ["claim_download", "poll|sleep|retry|retries|.lock|lock file"],
}
import os
import subprocess
import threading
import time
from pathlib import Path

import contprof


def claim_download(marker):
    while True:
        try:
            os.close(os.open(marker, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
            return
        except FileExistsError:
            time.sleep(0.05)


def fetch_adapter(name):
    marker = f"cache/{name}.lock"
    claim_download(marker)
    try:
        time.sleep(0.02)
        Path("cache", name).write_bytes(bytes(4096))
    finally:
        os.remove(marker)


os.makedirs("cache", exist_ok=True)
subprocess.run(["sh", "-c", ": > cache/adapter-35.lock && kill -KILL $$"])
contprof.trigger_on(stall_s=2)
threading.Timer(7, os._exit, [0]).start()
for number in range(36):
    with contprof.span("request", id=f"r{number}"):
        fetch_adapter(f"adapter-{number}")
