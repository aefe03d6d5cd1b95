import doctest
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor

from mobstream.positioning import Locator

RANDOM = np.random.default_rng(1)
Y = RANDOM.uniform(0, 20, (80, 2))
FULL = -40 - 2 * np.linalg.norm(Y[:, None] - RANDOM.uniform(0, 20, (6, 2)), axis=2)
FULL = (FULL + RANDOM.normal(0, 2, FULL.shape)).round(2)
X = np.where(FULL < -72, np.nan, FULL)
NAMES = list("abcdef")
FOLDS = KFold(3, shuffle=True, random_state=1)


def dicts(grid):
    return [{ap: v for ap, v in zip(NAMES, row, strict=True) if v < 0} for row in grid]


@pytest.mark.parametrize("weighted", [False, True])
def test_knn_agrees_with_scikit_learn_in_its_cross_validation(weighted):
    theirs = KNeighborsRegressor(4, weights="distance" if weighted else "uniform")

    def miss(model, grid, y):
        return -np.linalg.norm(model.predict(grid) - y, axis=1).mean()

    expected = cross_val_score(theirs, np.nan_to_num(X, nan=-105), Y, cv=FOLDS, scoring=miss)
    assert cross_val_score(Locator("knn", 4, weighted), X, Y, cv=FOLDS) == pytest.approx(expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda grid: np.nan_to_num(grid, nan=0),
        lambda grid: np.nan_to_num(grid, nan=100).tolist(),
        lambda grid: sparse.csr_array(np.nan_to_num(grid, nan=0)),
        lambda grid: pd.DataFrame(grid, columns=NAMES),
        lambda grid: pd.DataFrame(grid, columns=NAMES).astype("Float64"),
        dicts,
    ],
)
def test_every_form_of_x_gives_the_same_answer(form):
    expected = Locator("knn", 3).fit(X[:60], Y[:60]).predict(X[60:])
    assert Locator("knn", 3).fit(form(X[:60]), Y[:60]).predict(form(X[60:])) == pytest.approx(
        expected
    )


def test_named_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=NAMES)
    model = Locator("knn", 3).fit(frame[:60], Y[:60])
    for same in (frame[NAMES[::-1]].assign(new=-50), dicts(X)):
        assert model.predict(same) == pytest.approx(model.predict(X))


def test_grid_search_passes_floors_on_and_prefers_the_better_k():
    search = GridSearchCV(Locator("knn", weighted=False), {"k": [50, 3]}, cv=FOLDS)
    search.fit(dicts(X), Y, floor=np.ones(len(Y), int))
    assert search.best_params_ == {"k": 3}
    assert search.best_estimator_.predict_floor(dicts(X[:2])).tolist() == [1, 1]


def test_a_clone_is_unfitted_and_a_pickle_is_not():
    model = Locator(aps=[0, 1, 2]).fit(FULL, Y)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(ValueError, match="call fit"):
        clone(model).predict(FULL)
    assert (pickle.loads(pickle.dumps(model)).predict(FULL) == model.predict(FULL)).all()


def test_an_empty_scan_keeps_its_row_and_costs_score():
    model = Locator("knn", 1).fit([{"a": -40}, {}, {"b": -40}], [[0, 0], [9, 9], [8, 0]], [1, 5, 2])
    scans = [{}, {"b": -45}, {"new": -50}]
    assert np.isnan(model.predict(scans)).all(axis=1).tolist() == [True, False, True]
    assert model.predict_floor(scans).tolist() == [None, 2, None]
    assert model.score(scans, [[4, 3], [8, 0], [4, 6]]) == -3


def test_headings_choose_the_fingerprint():
    scans = [{"a": -50}, {"a": -70}, {"a": -70}, {"a": -50}]
    model = Locator("knn", 1).fit(scans, [[0, 0], [0, 0], [5, 0], [5, 0]], heading=[0, 180] * 2)
    assert model.predict([{"a": -50}] * 2, heading=[-5, 170])[:, 0].tolist() == [0, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Locator().fit(-X, Y), "neither a signal"),
        (lambda: Locator().fit(X * 0, Y), "no scan"),
        (lambda: Locator().fit(X[0], Y), "a row for each scan"),
        (lambda: Locator().fit(X, Y[:, 0]), "x and y"),
        (lambda: Locator().fit(X, Y, floor=[1, 2]), "floor needs"),
        (lambda: Locator("best").fit(X, Y), "estimator must"),
        (lambda: Locator(aps=["z"]).fit(X, Y), "aps names z"),
        (lambda: Locator().set_params(depth=2), "Invalid parameter 'depth'"),
        (lambda: Locator("knn").fit(X, Y).predict(X[:, :3]), "3 columns"),
        (lambda: Locator("knn").fit(dicts(X), Y).predict(X), "AP names"),
        (lambda: Locator("knn").fit(dicts(X), Y).predict({"a": -50}), "list of scans"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_service_and_the_survey_command_do_not_import_scikit_learn():
    code = (
        "import sys, mobstream.cli.run, mobstream.cli.survey, mobstream.positioning.live_scans;"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mobstream.positioning.radio_map" in modules
    assert not {"sklearn", "mobstream.positioning.estimator"} & set(modules)


def test_the_example_in_the_docs_runs():
    page = Path(__file__).parents[2] / "docs" / "guides" / "positioning.md"
    example = doctest.DocTestParser().get_doctest(
        page.read_text().replace("```", ""), {}, page.name, None, 0
    )
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
