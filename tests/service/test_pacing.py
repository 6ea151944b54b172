import asyncio

from ocgl.model.counters import WorkCounters
from ocgl.schema.event import Event
from ocgl.service.worker import pacing


def test_background_work_rests_only_while_predictions_come_and_no_write_waits(monkeypatch):
    counters, rests, now, write_waits = WorkCounters(), [], 100.0, False

    async def sleep(seconds):
        rests.append(round(seconds, 6))

    async def writes_wait():
        return write_waits

    monkeypatch.setattr(pacing, "monotonic", lambda: now)
    monkeypatch.setattr(pacing, "sleep", sleep)
    pacer = pacing.Pacer(counters, writes_wait)

    def rests_after(seconds, *queries):
        nonlocal now
        now += seconds
        for op in queries:
            counters.count(Event(op))
        rests.clear()
        asyncio.run(pacer.give_way())
        return rests

    assert rests_after(0.002, "predict") == []  # which may have come at any time before
    assert rests_after(0.002, "status") == []
    assert rests_after(0.002, "predict") == [0.006]
    assert rests_after(0.1) == [0.02]
    write_waits = True
    assert rests_after(0.002, "what-if") == []
    write_waits = False
    assert rests_after(0.003) == [0.009]
    assert rests_after(1) == []
