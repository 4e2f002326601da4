"""Plain statements of each method, which share no code with the package."""

import itertools

import numpy as np
from scipy import ndimage, optimize, special
from sklearn.svm import SVC


def philox(seed, *counter):
    words = [np.asarray(each, np.uint64) for each in np.broadcast_arrays(*counter)]
    keys, low = [seed & 0xFFFFFFFF, seed >> 32], np.uint64(0xFFFFFFFF)
    for _ in range(10):
        a, b = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [b >> 32 ^ words[1] ^ keys[0], b & low, a >> 32 ^ words[3] ^ keys[1], a & low]
        keys = [keys[0] + 0x9E3779B9 & 0xFFFFFFFF, keys[1] + 0xBB67AE85 & 0xFFFFFFFF]
    return words


def dense_moore(urban, allowed, surfaces, quotas, rule, seed, run, zones=0):
    """The step in which each cell develops, or -1. `surfaces` has a grid for each step."""
    urban, step_of = urban.copy(), np.full(urban.shape, -1)
    cell = np.arange(urban.size).reshape(urban.shape)
    owed = np.zeros(quotas.shape[1], int)
    for step, surface in enumerate(surfaces):
        owed += quotas[step]
        for attempt in itertools.count():
            near = ndimage.convolve(urban.astype(int), np.ones((5, 5), int), mode="constant")
            share = (near + rule.reach) / (24 + rule.reach)
            omega = np.where(share > 0, share**rule.strength, 0).astype(np.float32)
            draw, tie, _, _ = philox(seed, cell, step, run, attempt)
            if side := rule.parcel:
                (row, column), family = np.indices(urban.shape), run // 144
                parcel = (row + family % side) // side, (column + family // side % side) // side
                draw = philox(seed, *parcel, family, 2**32 - 1)[0] + run % 144 * 0x9E3779B9
                draw %= 2**32
            r = (4095.5 - (draw >> 20)) / 4096
            gamma = (1 + (-np.log(r)) ** rule.alpha).astype(np.float32)
            before = owed.sum()
            for zone in np.flatnonzero(owed):
                score = surface * omega * gamma * (allowed & ~urban & (zones == zone))
                best = np.lexsort((cell.ravel(), tie.ravel() | 1, score.ravel()))[::-1]
                best = best[score.flat[best] > 0][: owed[zone]]
                urban.flat[best], step_of.flat[best] = True, step
                owed[zone] -= len(best)
            if owed.sum() in (0, before):
                break
    return step_of


def nearest_others(sites, count):
    squared = ((sites[:, None] - sites) ** 2).sum(axis=2)
    np.fill_diagonal(squared, np.inf)
    nearest = np.argsort(squared, axis=1, kind="stable")[:, :count]
    return nearest, np.take_along_axis(squared, nearest, axis=1)


def neighbourhoods(coords, bandwidth):
    nearest, squared = nearest_others(coords, bandwidth + 1)
    return nearest[:, :-1], (1 - squared[:, :-1] / squared[:, -1:]) ** 2


def linear_svc(X, y, weights, C):
    used = weights > 0
    return SVC(kernel="linear", C=C, tol=1e-9).fit(X[used], y[used], sample_weight=weights[used])


def platt(f, grew, weights, ridge=0.0):
    positive, negative = weights[grew].sum(), weights[~grew].sum()
    target = np.where(grew, (positive + 1) / (positive + 2), 1 / (negative + 2))

    def loss(ab):
        z = ab[0] * f + ab[1]
        residual = weights * (target - special.expit(-z))
        value = weights @ (np.logaddexp(0, z) - (1 - target) * z) + ridge * ab[0] ** 2 / 2
        return value, [residual @ f + ridge * ab[0], residual.sum()]

    return optimize.minimize(loss, [0, 0], jac=True, method="BFGS", options={"gtol": 1e-10}).x


def local_probability(model, X, coords, count):
    squared = ((coords[:, None] - model.coords_) ** 2).sum(axis=2)
    nearest = np.argsort(squared, axis=1, kind="stable")[:, :count]
    squared = np.take_along_axis(squared, nearest, axis=1)
    f = np.einsum("cd,ckd->ck", X, model.coef_[nearest]) + model.intercept_[nearest]
    p = special.expit(-(model.sigmoid_[nearest, 0] * f + model.sigmoid_[nearest, 1]))
    with np.errstate(divide="ignore"):
        weights = np.where(squared[:, :1] == 0, squared == 0, 1 / squared)
    return (p * weights).sum(axis=1) / weights.sum(axis=1)
