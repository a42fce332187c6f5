"""Two threads take two locks in opposite orders, and the program hangs until it is ended."""

import threading
import time

weights_lock, cache_lock = threading.Lock(), threading.Lock()


def reload_weights():
    with weights_lock:
        time.sleep(0.5)
        with cache_lock:
            print("reloaded")


def answer_request():
    with cache_lock:
        time.sleep(0.5)
        with weights_lock:
            print("answered")


threading.Thread(target=reload_weights, name="reloader", daemon=True).start()
answer_request()
