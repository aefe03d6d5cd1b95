import numpy as np
import pytest
from scipy.sparse import csr_array

from mobstream.groups import eigen
from mobstream.groups.history import AssociationHistory, advanced
from mobstream.groups.profiles import BANDS, MOST_PAIRS, most_alike, profiles_of, similarities
from mobstream.groups.sizes import power_law
from tests.groups.planted import Population, sighting

HALVES, ALTERNATE = np.full((4, 2), 0.5), np.tile(np.eye(2), (2, 1))


def direct(matrix, power):
    """Pairs of weight and vector, from the eigenvectors of AᵀA."""
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    found = []
    for value, vector in zip(values[::-1], vectors.T[::-1], strict=True):
        if sum(weight for weight, _ in found) < power:
            found.append((value / values.sum(), vector))
    return found


def overlap(one, other, exponent):
    return sum(w * x * abs(u @ v) ** exponent for w, u in one for x, v in other)


@pytest.mark.parametrize("power", [0.5, 0.9, 1])
@pytest.mark.parametrize("seed", range(3))
def test_both_similarities_match_their_formulas(seed, power):
    random = np.random.default_rng(seed)
    matrices = [random.dirichlet(np.full(7, 0.3), days) for days in (5, 20)]
    a, b = (direct(matrix, power) for matrix in matrices)
    ours = [eigen.eigen_behaviours(matrix, power) for matrix in matrices]
    squared = overlap(a, b, 2) / (overlap(a, a, 2) * overlap(b, b, 2)) ** 0.5
    assert eigen.paper_similarity(*ours) == pytest.approx(overlap(a, b, 1))
    assert eigen.similarity(*ours) == pytest.approx(squared)
    assert eigen.distance(*ours) == pytest.approx(1 - squared)


def test_only_the_squared_form_puts_an_alternating_device_nearest_its_twin():
    halves, alternate = map(eigen.eigen_behaviours, (HALVES, ALTERNATE))
    assert eigen.paper_similarity(alternate, alternate) == pytest.approx(0.5)
    assert eigen.paper_similarity(alternate, halves) == pytest.approx(0.5**0.5)
    assert eigen.similarity(alternate, alternate) == pytest.approx(1)
    assert eigen.similarity(alternate, halves) == pytest.approx(0.5**0.5)


def test_amvd_is_the_mean_distance_to_the_nearest_day_and_ignores_days_of_absence():
    one = np.array([[1, 0, 0], [0, 0.5, 0.5]])
    other = np.array([[0.75, 0.25, 0], [0, 1, 0], [0, 0, 1]])
    absent = np.zeros((2, 3))
    # The nearest days are 0.5 and 1 away.
    assert eigen.amvd(np.r_[one, absent], np.r_[absent, other]) == 0.75


def test_a_device_that_was_never_there_is_like_no_other():
    nothing = np.zeros((3, 2))
    assert eigen.similarity(*map(eigen.eigen_behaviours, (nothing, HALVES))) == 0
    assert np.isnan(eigen.amvd(nothing, HALVES))


@pytest.fixture(scope="module")
def history():
    population, history = Population(40, 8, stray=0.5), AssociationHistory()
    for day in range(1, 10):
        history = advanced(history, population.day(day)._replace(elapsed=1 if day < 9 else 0.5))
    return history


def matrices_of(history):
    return (
        history.vectors(slice(None)).toarray().reshape(-1, len(history.days), len(history.places))
    )


def test_a_profile_is_the_large_entries_of_the_gram_matrix(history):
    profiles = profiles_of(history)
    for matrix, vector, norm in zip(
        matrices_of(history), profiles.vectors.toarray(), profiles.norms, strict=True
    ):
        gram = matrix.T @ matrix
        assert norm == pytest.approx(np.linalg.norm(gram))
        expected = np.triu(gram, 1) * 2**0.5 + np.diag(gram.diagonal())
        expected[expected < BANDS[-1] * norm] = 0
        assert vector == pytest.approx(expected[*profiles.pairs.T] / np.linalg.norm(expected))


def test_profiles_come_close_to_the_similarity_and_profile_cast_equals_it(history):
    matrices, vectors = matrices_of(history), profiles_of(history).vectors
    every = [eigen.eigen_behaviours(matrix, 1) for matrix in matrices]
    exact = np.array([[eigen.similarity(a, b) for b in every] for a in every])
    error = abs((vectors @ vectors.T).toarray() - exact)
    assert error.max() < 0.04
    assert error[exact > 0.7].max() < 0.02
    assert similarities(history, csr_array(matrices[3])) == pytest.approx(exact[3])
    found = most_alike(history, csr_array(matrices[3]), 5, but=history.devices[3])
    assert found["device"].tolist() == history.devices[np.argsort(-exact[3])[1:6]].tolist()


def test_a_device_that_goes_everywhere_keeps_a_bounded_profile():
    history = AssociationHistory()
    for day in range(1, 11):
        history = advanced(history, sighting(day, {1: {f"{day} {n}": 1 for n in range(8)}}))
    vectors = profiles_of(history).vectors
    assert vectors.nnz == MOST_PAIRS
    assert np.linalg.norm(vectors.data) == pytest.approx(1)


@pytest.mark.parametrize("exponent", [1.7, 2.5])
def test_the_power_law_finds_a_planted_exponent(exponent):
    sizes = np.random.default_rng(1).zipf(exponent, 5000)
    law = power_law(sizes[sizes >= 2])
    assert law.exponent == pytest.approx(exponent, abs=0.12)
    assert law.gap < 0.03


@pytest.mark.parametrize("sizes", [[], [2, 5, 90], [25] * 50])
def test_few_or_even_groups_have_no_power_law(sizes):
    assert power_law(np.array(sizes, int)) is None
