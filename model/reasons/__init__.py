"""The `reasons` of an explanation: the inputs that counted most, under the names that the user gave them.

Each learner traces its own score back to the inputs, in `closed_form/contributions.py` and `boosted/contributions.py`.
`docs/decisions.md` describes the result.

| File | Job |
|---|---|
| `subject.py` | The node that is explained, its inputs, and the `Contribution` that a learner returns for each |
| `columns.py` | Finds the inputs behind the columns of a feature vector |
| `sentences.py` | Puts what a learner read of an input into words |
| `evidence.py` | Checks whether labelled nodes have a hashed word or value, or it counts by chance |
| `ranking.py` | Adds up the members' contributions, and chooses the reasons and their sentences |
| `editing.py` | Takes deleted nodes and old class names out of an explanation that was kept |
"""
