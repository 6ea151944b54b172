"""`ocgl worker` with a default learner that runs out of memory under one seed, and gives NaN under another."""

import torch

from ocgl.cli.main import main
from ocgl.model.learners import learner_class
from ocgl.service.process.memory import total

OUT_OF_MEMORY, NOT_A_NUMBER = 1_001, 1_002
CAUSES = {OUT_OF_MEMORY: "allocate", NOT_A_NUMBER: "not a number"}


def sabotage(learner):
    learn, logits = learner.learn, learner.logits

    def greedy(self, *args):
        if self.spec.seed == OUT_OF_MEMORY:
            # Never touched. Without the worker's cap, Linux would grant it and kill the process later.
            torch.empty(int(0.9 * total()), dtype=torch.uint8)
        return learn(self, *args)

    learner.learn = greedy
    learner.logits = lambda self, *args: (
        logits(self, *args) * (torch.nan if self.spec.seed == NOT_A_NUMBER else 1)
    )


if __name__ == "__main__":
    sabotage(learner_class("closed-form"))
    main()
