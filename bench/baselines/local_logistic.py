"""Geographically weighted logistic regression as a loop over scikit-learn."""

from sklearn.linear_model import LogisticRegression


def scikit_learn_fits(problems, Cs, solver):
    for X, y, weights in problems:
        model = LogisticRegression(solver=solver, warm_start=True)
        for C in Cs:
            model.set_params(alpha=1 / C).fit(X, y, sample_weight=weights)
