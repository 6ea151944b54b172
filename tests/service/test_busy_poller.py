import asyncio

from ocgl.service.worker import busy_poller


def test_a_worker_stays_awake_only_after_requests_that_follow_closely(monkeypatch):
    clock, polls = [100.0], []
    monkeypatch.setattr(busy_poller, "monotonic", lambda: clock[0])
    monkeypatch.setattr(busy_poller.os, "sched_yield", lambda: polls.append(clock[0]))

    async def polls_after(pause, poller=None):
        clock[0] += pause
        if poller:
            with poller:
                pass
        polls.clear()
        for _ in range(5):
            await asyncio.sleep(0)
        return len(polls)

    async def run():
        poller = busy_poller.BusyPoller()
        assert [await polls_after(0.005, poller) for _ in range(3)] == [0, 0, 0]
        assert [await polls_after(0.0005, poller) for _ in range(2)] == [5, 5]
        assert await polls_after(0.005) == 0
        assert [await polls_after(0.0005, poller) for _ in range(2)] == [0, 5]
        assert await polls_after(0, busy_poller.BusyPoller()) == 0

    asyncio.run(run())
