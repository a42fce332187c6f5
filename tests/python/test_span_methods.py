"""What middleware does to a span while it is open."""

from support.dump_file import UNFINISHED


def labels(dump):
    return [(span.name, span.args) for span in dump.select("span")]


def test_a_new_name_and_arguments_show_while_open_and_after(box):
    result = box.run("""
        contprof.start()
        with contprof.span("request", id="a", status=0) as span:
            span.rename("GET /items/{id}")
            span.annotate(status=200, self="é")
            span.advance()
            report(during=contprof.dump())
            span.annotate(body="x" * 250)
        report(after=contprof.dump())
    """)
    during, after = (box.read(result.values[name]) for name in ("during", "after"))
    args = {"id": "a", "status": 200, "self": "é"}
    assert labels(during) == [("GET /items/{id}", args)]
    assert during.select("span")[0].flags & UNFINISHED
    assert labels(after) == [("GET /items/{id}", args | {"body": "x" * 250})]


def test_a_change_is_to_one_use_of_a_shared_span(box):
    box.run("""
        import asyncio

        contprof.start()
        shared = contprof.span("request")

        async def handle(number):
            with shared:
                await asyncio.sleep(0)
                shared.annotate(number=number)
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(*map(handle, range(3)))

        asyncio.run(main())
        with shared:
            pass
        contprof.dump()
    """)
    assert [args for _, args in labels(box.read())] == [*({"number": n} for n in range(3)), {}]


def test_the_methods_are_harmless_without_a_recording_and_refuse_wrong_calls(box):
    result = box.run("""
        def use(span):
            span.rename("other"), span.annotate(a=1), span.advance()

        with contprof.span("before start") as span:
            use(span)
            contprof.start()
            use(span)
        with contprof.span("across a restart") as span:
            contprof.stop(), contprof.start()
            with contprof.span("kept"):
                use(span)
        errors = []
        for wrong in (span.rename, lambda: span.annotate("a")):
            try:
                wrong()
            except TypeError as error:
                errors.append(str(error).split()[-1])
        report(errors=errors, path=contprof.dump())
    """)
    assert result.values["errors"] == ["rename(name)", "annotate(**args)"]
    assert labels(box.read()) == [("kept", {})]
