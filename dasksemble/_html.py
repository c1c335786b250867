"""The notebook views. Every value passes through `escape`, so names stay text."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd
from sklearn.utils import estimator_html_repr

_MOST_ROWS = 20
_LEFT = ' style="text-align:left"'


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return escape(f"{value:,}" if isinstance(value, int) else str(value))


def _view(title: str, facts: Sequence[str], table: pd.DataFrame, hidden: str) -> str:
    largest = table["weight"].abs().max() or 1
    head = "".join(f"<th>{escape(column.replace('_', ' '))}</th>" for column in table)
    body = []
    for name, row in table.head(_MOST_ROWS).astype(object).iterrows():
        share = 0 if pd.isna(row["weight"]) else 80 * abs(row["weight"]) / largest
        bar = f'<div style="background:#3b7dd8;height:0.9em;width:{share:.0f}px"></div>'
        cells = "".join(f"<td>{_text(value)}</td>" for value in row)
        body.append(f"<tr><th{_LEFT}>{escape(str(name))}</th>{cells}<td>{bar}</td></tr>")
    more = len(table) - _MOST_ROWS
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>'
        f"<p>{' &middot; '.join(map(escape, facts))}</p>"
        f"<table><thead><tr><th></th>{head}<th></th></tr></thead><tbody>{''.join(body)}</tbody>"
        f"</table>{f'<p>{more:,} more {hidden}.</p>' if more > 0 else ''}</div>"
    )


def unfitted_view(ensemble: Any) -> str:
    """scikit-learn's diagram, unless a name has characters that it may not keep as text."""
    if re.search(r"""[<>&'"\\]""", " ".join(ensemble.get_params())):
        return f"<pre>{escape(repr(ensemble))}</pre>"
    return estimator_html_repr(ensemble)


def ensemble_view(ensemble: Any) -> str:
    table, final = ensemble.summary(), ensemble.final_estimator
    classes = getattr(ensemble, "classes_", None)
    facts = [
        f"models: {len(table):,}",
        f"subsets: {ensemble.n_subsets_:,}",
        f"level-one rows: {len(ensemble.level_one_):,}",
        f"metalearner: {final if isinstance(final, str) else type(final).__name__}",
        "risk: "
        + ("mean squared error" if classes is None else f"log loss, {len(classes)} classes"),
    ]
    if isinstance(intercept := getattr(ensemble, "intercept_", None), float):
        facts.append(f"intercept: {intercept:.4g}")
    table = table.sort_values(["weight", "risk"], ascending=[False, True])
    table["fit_time"] = table["fit_time"].map("{:.2f} s".format)
    table = table[["rows", "fit_time", "risk_basis", "risk", "weight"]]
    view = _view(type(ensemble).__name__, facts, table, "models in summary()")
    return view + _column_notes(getattr(ensemble, "column_notes_", {}))


def _column_notes(notes: Mapping[Hashable, str]) -> str:
    """What the built-in library dropped or read as missing."""
    items = [f"<li><b>{escape(str(name))}</b>: {escape(note)}</li>" for name, note in notes.items()]
    if len(items) > _MOST_ROWS:
        items[_MOST_ROWS:] = [f"<li>{len(items) - _MOST_ROWS:,} more in column_notes_.</li>"]
    return f'<ul class="tex2jax_ignore mathjax_ignore">{"".join(items)}</ul>' if items else ""


def evaluation_view(result: Any) -> str:
    is_auc = result.loss == "auc"
    facts = [
        f"{len(result.weights)} outer folds",
        f"{len(result.predictions):,} held-out rows",
        f"{'higher' if is_auc else 'lower'} is better",
        "weight: the mean over folds",
    ]
    models = result.risk.iloc[2:].sort_values("risk", ascending=not is_auc)
    table = pd.concat([result.risk.iloc[:2], models]).assign(weight=result.weights.mean())
    title = f"Cross-validated {'AUC' if is_auc else result.loss.replace('_', ' ')}"
    return _view(title, facts, table.rename(columns={"risk": "AUC"} if is_auc else {}), "in .risk")
