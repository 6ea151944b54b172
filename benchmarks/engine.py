"""Measures the speed of the engine alone, without Redis or HTTP, on one device.

python -m benchmarks.engine synthetic:nodes=200000,features=128,edges=20 --device cuda --batch 4096
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from ocgl.model.device.choice import choose_device
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.model.engine.warm_up import warm_up
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.loading import load
from ocgl.streams.stream import Stream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--batch", type=int, default=4_096)
    options = parser.parse_args()
    warm_up(device := choose_device(options.device))
    engine, dataset = Engine(Settings(), device), load(options.dataset)
    for batch in Stream(dataset, "random").batches(options.batch):
        engine.write(replace(batch.event, labels=()))
    nodes = np.random.default_rng(0).permutation(len(dataset))
    parts = [nodes[start : start + options.batch] for start in range(0, len(nodes), options.batch)]
    labels = [Event("labels", dataset.ids(part), labels=dataset.labels_of(part)) for part in parts]
    numbers = [engine.graph.find(event.ids) for event in labels]
    for part in numbers:
        engine.models.serving().view.rows(part)  # fills the cache, as predicting the arrivals would have

    def seconds(work, inputs):  # each call ends by copying a result from the device
        times = [time.perf_counter()]
        for item in inputs:
            work(item)
            times.append(time.perf_counter())
        return np.diff(times)

    def learn(event):
        engine.write(event)
        run_to_end(engine.work_ahead())
        engine.probabilities(numbers[0][:1])

    learning = seconds(learn, labels)
    print(f"learned labels, with refreshes and solves: {len(nodes) / learning.sum():,.0f} a second")
    print(f"probabilities: {len(nodes) / seconds(engine.probabilities, numbers).sum():,.0f} a second")
    replies = seconds(engine.read, [Event("predict", event.ids) for event in labels])
    print(f"predictions, from ids to replies: {len(nodes) / replies.sum():,.0f} a second")
    single = seconds(engine.read, [Event("predict", [node]) for node in dataset.ids(nodes[:2_000])])
    print(f"one prediction: {1e3 * np.median(single):.2f} ms")


if __name__ == "__main__":
    main()
