"""ray-project/ray#17980.

Mechanism: the main thread holds the registry's lock while it waits for the import thread to
deliver an actor's class. That thread must first register a function, under the same lock.
Wanted: wait_for_class waits, and register_function is blocked on the lock that it holds.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["deadlock", "blocked", "cycle"],
    "mentions": ["wait_for_class|unpack_arguments", "register_function"],
}
import queue
import threading
import time

import contprof


class Registry:
    def __init__(self):
        self.lock = threading.RLock()
        self.exports = queue.Queue()
        self.functions = set()
        self.classes = set()

    def register_function(self, name):
        with self.lock:
            self.functions.add(name)

    def import_exports(self):
        while True:
            kind, name = self.exports.get()
            time.sleep(0.005)
            if kind == "function":
                self.register_function(name)
            else:
                self.classes.add(name)

    def wait_for_class(self, name):
        deadline = time.monotonic() + 6  # Only so that the case ends.
        while name not in self.classes and time.monotonic() < deadline:
            time.sleep(0.001)

    def unpack_arguments(self, actor_class, helpers):
        with self.lock:
            for helper in helpers:
                self.exports.put(("function", helper))
            self.exports.put(("class", actor_class))
            self.wait_for_class(actor_class)


def main():
    contprof.trigger_on(stall_s=2)
    registry = Registry()
    threading.Thread(target=registry.import_exports, daemon=True).start()
    for task in range(26):
        with contprof.span("task", id=task):
            registry.unpack_arguments(f"Actor{task}", ["helper"] if task == 25 else [])
            sum(i * i for i in range(200_000))


if __name__ == "__main__":
    main()
