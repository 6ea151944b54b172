"""The LaTeX table, whose width is estimated from the copy of Computer Modern that Matplotlib has."""

import re
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from ocgl.evaluation import evaluate
from ocgl.evaluation.latex import tabular
from ocgl.evaluation.replay_tables import TextTable

ARTICLE_WIDTH = 345  # points
# The letters of the 8-point font are as wide as those of the 10-point one at this size.
FOOTNOTE_FONT = FontProperties(fname=Path(matplotlib.get_data_path(), "fonts/ttf/cmr10.ttf"), size=8.5)


def width(latex):
    """Returns the table's width in points."""

    def of_cell(cell):
        plain = re.sub(r"\\(begin|end){tabular}(\[b]{@{}r@{}})?", "", re.sub(r"\$.*?\$", "+", cell))
        lines = [line.replace("\\", "") for line in plain.split(r"\\")]
        return max(
            text_to_path.get_text_width_height_descent(line, FOOTNOTE_FONT, False)[0] for line in lines
        )

    gap = 2 * int(re.search(r"\\footnotesize\\setlength{\\tabcolsep}{(\d)pt}", latex)[1])
    rows = [line.rpartition(r" \\")[0].split(" & ") for line in latex.splitlines() if " & " in line]
    return sum(max(map(of_cell, column)) + gap for column in zip(*rows, strict=True)) - gap


def test_every_score_with_its_deviation_fits_an_article_and_has_a_true_minus_sign():
    headings = ["Learner", "Batch", "AA", "AF", "AAA", "Accuracy", "Balanced", "ROC AUC", "Calibration error"]
    line = ["sea-er (unweighted)", "–", "100.0 ± 10.2", "-64.6 ± 13.4", "-", *["66.1 ± 12.8"] * 4]
    latex = tabular(TextTable("Scores", [headings, line], ""))
    assert "sea-er (unweighted) & -- & 100.0 & $-$64.6 & -- & 66.1" in latex
    assert r" &  & $\pm$10.2 & $\pm$13.4 &  & $\pm$12.8" in latex
    assert 250 < width(latex) < ARTICLE_WIDTH


def test_a_backtest_has_a_line_for_each_model_and_fits_an_article():
    frame = pd.DataFrame(
        {"id": range(100), "x": [0.1, 0.9] * 50, "card": range(100), "label": ["a", "b"] * 50}
    )
    latex = evaluate(frame, ["closed-form", "slda"], link="card", batch_size=10).to_latex()
    assert "\nclosed-form, features only & " in latex
    assert 250 < width(latex) < ARTICLE_WIDTH
