"""verl-project/verl#5839.

Mechanism: the reward worker checks answers on a pool's thread, where no alarm can limit them. One
degenerate answer sends the parser into exponential backtracking. The trainer waits for its score.
Wanted: the step waits for the reward worker, which is running parse_expression.
Settings: stall_s=2, with contprof.step() in the trainer.
"""

WANT = {"cause": ["python", "blocked"], "mentions": ["parse_expression|parse_term|check_answer"]}
import multiprocessing as mp
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import contprof


def parse_term(text, at):
    if text[at : at + 1].isdigit():
        return at + 1
    if text[at : at + 1] == "(":
        end = parse_expression(text, at + 1)
        if end and text[end : end + 1] == ")":
            return end + 1
    return None


def parse_expression(text, at):
    for operator in "+*":
        end = parse_term(text, at)
        if end and text[end : end + 1] == operator:
            return parse_expression(text, end + 1)
    return parse_term(text, at)


def check_answer(text):
    return parse_expression(text, 0) == len(text)


def reward_worker(pipe):
    contprof.start()
    threading.Timer(7, os._exit, (0,)).start()  # Only so that the case ends.
    with ThreadPoolExecutor(2) as pool:
        while True:
            pipe.send(list(pool.map(check_answer, pipe.recv())))


def fetch_rewards(pipe, answers):
    pipe.send(answers)
    return pipe.recv()


def train(pipe):
    for step in range(30):
        answers = ["((((1+2)*3)+4)*5)"] * 16
        if step == 25:
            answers[5] = "(" * 40 + "1"
        fetch_rewards(pipe, answers)
        sum(i * i for i in range(200_000))
        contprof.step()


def main():
    contprof.trigger_on(stall_s=2)
    ours, theirs = mp.Pipe()
    worker = mp.Process(target=reward_worker, args=(theirs,))
    worker.start()
    theirs.close()
    try:
        train(ours)
    except EOFError:
        print("the rewards never came")
    worker.join()


if __name__ == "__main__":
    main()
