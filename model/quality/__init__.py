"""What follows from the predictions on arrival: their live quality, their corrections, decisions and alerts.

| File | Job |
|---|---|
| `track_record.py` | Holds the next three parts for one role |
| `served.py` | The prediction that each node got |
| `live.py`, `figures.py`, `metrics.py` | Score it when the label comes, and turn the counts into the status's figures |
| `label_shift.py`, `calibration.py` | Correct predictions for the classes' recent shares, and for overconfidence |
| `paired.py` | What two models said of each node |
| `blend.py`, `comparison.py` | Use that to weigh a role's members, and to test a challenger against the champion |
| `decisions.py`, `alerts.py` | The rest of what is kept of each answer, and the latest alerts |
"""
