"""Real faults, recorded and explained. Their times are for `./dev bench explain` to judge."""

import json

import pytest

PROGRAM = """
    import asyncio, gc, re, socket, subprocess
    from concurrent.futures import ThreadPoolExecutor

    def upload():
        time.sleep(0.4)

    def collect():
        gc.collect()

    def match_for_long():
        re.fullmatch(r"(a+)+", "a" * 23 + "!")

    def lose_the_gil():
        holder = threading.Timer(0.005, match_for_long)
        holder.start()
        time.sleep(0.02)
        holder.join()

    def hold(taken):
        with lock:
            taken.set()
            time.sleep(0.4)

    def take_the_lock():
        taken = threading.Event()
        threading.Thread(target=hold, args=(taken,)).start()
        taken.wait()
        with lock:
            pass

    def answer_late(peer):
        time.sleep(0.4)
        peer.send(b"x")

    def receive():
        own, peer = socket.socketpair()
        threading.Thread(target=answer_late, args=(peer,)).start()
        own.recv(1)

    def hand_over():
        pool.submit(upload).result()

    def be_stopped():
        stop = f"kill -STOP {os.getpid()}; sleep 0.5; kill -CONT {os.getpid()}"
        shell = subprocess.Popen(["sh", "-c", "sleep 0.1; " + stop])
        while shell.poll() is None:
            time.sleep(0.005)

    def block_the_loop():
        time.sleep(0.4)

    async def fetch(seconds):
        await asyncio.sleep(seconds)

    async def serve():
        for name in [*range(10), "event_loop", "await"]:
            with contprof.span("async_request", id=name):
                if name == "event_loop":
                    asyncio.get_running_loop().call_later(0.001, block_the_loop)
                await fetch(0.4 if name == "await" else 0.005)

    lock, pool = threading.Lock(), ThreadPoolExecutor(1)
    faults = [collect, lose_the_gil, take_the_lock, receive, hand_over, be_stopped]
    gc.disable()
    heap = [[n] for n in range(3_000_000)]
    contprof.start()
    for n in range(20):
        with contprof.span("request", id=n):
            time.sleep(0.005)
    for fault in faults:
        with contprof.span("request", id=fault.__name__):
            time.sleep(0.005)
            fault()
        time.sleep(0.1)
    asyncio.run(serve())
    contprof.dump()
    os._exit(0)
"""


@pytest.fixture(scope="module")
def dump(module_box):
    module_box.run(PROGRAM)
    return module_box.only_dump()


@pytest.mark.parametrize(
    ("request_id", "cause", "function"),
    [
        ("collect", "gc", "collect"),
        ("lose_the_gil", "gil", "match_for_long"),
        ("take_the_lock", "blocked", "hold"),
        ("receive", "blocked", "receive"),
        ("hand_over", "blocked", "upload"),
        ("be_stopped", "cpu_starved", "be_stopped"),
        ("event_loop", "event_loop", "block_the_loop"),
        ("await", "blocked", "fetch"),
    ],
)
def test_a_real_fault_is_among_the_findings(module_box, dump, request_id, cause, function):
    result = module_box.fr_dump(dump, "--explain", "--json", "--request", request_id)
    findings = json.loads(result.stdout)["findings"]
    assert (cause, function) in [(f["cause"], (f["where"] or {}).get("function")) for f in findings]
