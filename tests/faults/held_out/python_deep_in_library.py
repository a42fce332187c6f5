"""A request on the event loop adds up fractions, which is pure Python in the standard library."""

import asyncio
from fractions import Fraction

import contprof
from faults.harness import Case, Fault
from faults.service import answer_async


class Billing:
    def total_cost(self, items):
        total = Fraction(0)
        for n in range(items):
            total += Fraction(n % 7, 100)
        return total


@contprof.span("request")
async def handle(items):
    await answer_async(case.random)
    return Billing().total_cost(items)


async def main():
    for n in case.rounds:
        with case.timed(n):
            await handle(many if n == case.bad else 100)


case = Case(Fault("python", "total_cost"))
many = case.size(Billing().total_cost, 10_000)
contprof.start()
asyncio.run(main())
contprof.dump()
case.finish()
