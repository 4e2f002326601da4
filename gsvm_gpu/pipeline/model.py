"""A fitted suitability model, and the maps that it gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from sklearn.base import clone

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.grids.land import Change, LandState
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.pipeline.estimators import (
    GLOBAL,
    LOCAL,
    LOGISTIC,
    chosen_settings,
    fit_parts,
    growth_probability,
    log_odds,
)
from gsvm_gpu.pipeline.explanation import SearchCurve
from gsvm_gpu.pipeline.mapping import (
    Output,
    blend_log_odds,
    blend_probabilities,
    map_outputs,
    worked_out,
)
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.samples import Columns, Samples
from gsvm_gpu.pipeline.scene import Scene, scene_at
from gsvm_gpu.pipeline.settings.model import ADJUSTABLE, ModelSettings, middle
from gsvm_gpu.suitability.estimator import logistic

PERSISTENCE = 0.6
"""The share of a model's log-odds that holds in the next period."""


@dataclass(frozen=True, eq=False)
class TransitionModel:
    """Gives the probability P that a cell turns urban, and the automaton's rule that suits it."""

    kind: str
    parts: dict[str, Any]
    """Fitted estimators by role: LOCAL, GLOBAL and perhaps LOGISTIC for a blend, or just one."""
    weight: float | None
    """W, the local part's share of the two SVMs in a blend. None for any other model."""
    columns: Columns
    samples: Samples
    urban_density: bool
    past_growth: float
    rule: MooreRule
    seed: int
    searches: tuple[SearchCurve, ...] = ()
    """How the drivers, W and the rule were chosen."""
    logistic_weight: float = 0.0
    """The share of a blend's LOGISTIC part, if it has one."""

    @property
    def shares(self) -> dict[str, float]:
        """Each part's share of P. A part with no share is left out."""
        if self.weight is None:
            return dict.fromkeys(self.parts, 1.0)
        third = self.logistic_weight * (LOGISTIC in self.parts)
        shares = {LOCAL: self.weight * (1 - third), GLOBAL: (1 - self.weight) * (1 - third)}
        shares[LOGISTIC] = third
        return {role: share for role, share in shares.items() if share}

    def chosen_settings(self) -> dict[str, float]:
        """What the searches chose, under the names of the estimator's parameters."""
        chosen = {role: chosen_settings(part) for role, part in self.parts.items()}
        if self.weight is None:
            return chosen.popitem()[1]
        local = {"local_C" if name == "C" else name: value for name, value in chosen[LOCAL].items()}
        third = {"logistic_weight": self.logistic_weight} if LOGISTIC in chosen else {}
        return chosen[GLOBAL] | local | {"weight": self.weight} | third

    def adjusted(self, settings: ModelSettings) -> TransitionModel:
        """The same fit under those `ADJUSTABLE` settings that were given explicitly."""
        given = {
            name: getattr(settings, name) for name in settings.model_fields_set & {*ADJUSTABLE}
        }
        given = {name: middle(v) if isinstance(v, tuple) else v for name, v in given.items()}
        rule = {name: given[name] for name in asdict(self.rule) if given.get(name) is not None}
        return replace(
            self,
            weight=None if self.weight is None else given.get("weight", self.weight),
            logistic_weight=given.get("logistic_weight", self.logistic_weight),
            past_growth=given.get("past_growth", self.past_growth),
            rule=replace(self.rule, **rule),
        )

    def refit(self, scene: Scene, samples: Samples) -> TransitionModel:
        """The model fitted to other samples, with each searched setting held at its choice."""
        parts = {
            role: clone(part).set_params(**chosen_settings(part))
            for role, part in self.parts.items()
        }
        parts = fit_parts(scene.store, scene.backend, parts, self.columns, samples, by_patch=True)
        return replace(self, parts=parts, samples=samples)

    def scene(self, region: Region, year: int) -> Scene:
        """All that this model reads of the region in that year."""
        return scene_at(
            region, year, urban_density=self.urban_density, past_growth=bool(self.past_growth)
        )

    def probability(self, scene: Scene, where: Change | None = None) -> Array:
        """P on the land that is developable in `where`, or else in the scene, and NaN elsewhere."""
        maps = self._maps(scene, where or scene.state, self._outputs())
        return worked_out(self._blend(scene, maps, 1, None))[0]

    def suitability(
        self, scene: Scene, where: Change | None = None, past: Change | None = None
    ) -> Array:
        """`probability` with past growth counted in, from 0 to 1.

        A trial can limit the cells to those developable in `where`, and the growth to `past`.
        """
        maps = self._maps(scene, where or scene.state, self._outputs())
        return worked_out(self._blend(scene, maps, PERSISTENCE, self.past_growth_in(scene, past)))[
            0
        ]

    def suitability_and_refits(self, scene: Scene) -> tuple[Array, list[Array]]:
        """`suitability`, and a `refit_shift` for each refit of the logistic part."""
        part, share = self.parts.get(LOGISTIC), self.shares.get(LOGISTIC)
        if not part or not share or len(part.coef_) < 2:
            return self.suitability(scene), []
        own, scale = self._outputs(), share * PERSISTENCE
        refits = (Output(part, "refit_shift", scale, refit) for refit in range(1, len(part.coef_)))
        maps = self._maps(scene, scene.state, (*own, *refits))
        surface = self._blend(scene, maps[: len(own)], PERSISTENCE, self.past_growth_in(scene))
        surface, *shifts = worked_out(surface, *maps[len(own) :])
        return surface, shifts

    def past_growth_in(self, scene: Scene, past: Change | None = None) -> Array | None:
        return scene.past_growth(self.past_growth, past, odds=self.rule.odds)

    def suitability_by_weight(self, scene: Scene) -> Callable[[float], Array]:
        """Gives a blend's `suitability` at any W. Its parts are mapped once, and no sum is kept."""
        even = replace(self, weight=0.5)
        maps, past = self._maps(scene, scene.state, even._outputs()), self.past_growth_in(scene)
        blend = partial(self._blending, scene.backend, worked_out(*maps, lasting=False))

        def at(weight: float) -> Array:
            shares = replace(self, weight=weight).shares
            return kept(blend([shares.get(role, 0) for role in even.shares], PERSISTENCE, past))

        return at

    def at(self, backend: Backend, values: Array, coords: Array, role: str | None = None) -> Array:
        """P, or one part's, for rows of driver `values` that are not yet scaled."""
        if self.rule.odds and not role:
            return logistic(backend, -1, 0, self.log_odds(backend, values, coords))
        shares = {role: 1.0} if role else self.shares
        return self._sum(growth_probability, shares, backend, values, coords)

    def log_odds(self, backend: Backend, values: Array, coords: Array) -> Array:
        """The blend of the parts' log-odds, for rows of driver `values` that are not yet scaled."""
        return self._sum(log_odds, self.shares, backend, values, coords)

    def _sum(
        self,
        score: Callable[..., Array],
        shares: dict[str, float],
        backend: Backend,
        values: Array,
        coords: Array,
    ) -> Array:
        X, coords = self.columns.scale(backend.asarray(values)), backend.asarray(coords)
        return sum(
            share * score(self.parts[role], backend, X, coords) for role, share in shares.items()
        )

    def _outputs(self) -> tuple[Output, ...]:
        name = "log_odds" if self.rule.odds else "probability"
        return tuple(Output(self.parts[role], name) for role in self.shares)

    def _maps(
        self, scene: Scene, where: LandState | Change, outputs: tuple[Output, ...]
    ) -> list[Array]:
        inputs = self.columns, scene.drivers, scene.grid, where
        return scene.store.call_together(map_outputs, outputs, *inputs)

    @property
    def _blending(self) -> Callable[..., Array]:
        return blend_log_odds if self.rule.odds else blend_probabilities

    def _blend(self, scene: Scene, maps: list[Array], held: float, past: Array | None) -> Array:
        if len(maps) == 1 and past is None and not self.rule.odds:
            return maps[0]
        shares = list(self.shares.values())
        return scene.store.call(self._blending, scene.backend, maps, shares, held, past)


@dataclass(frozen=True, eq=False)
class FittedModels:
    """What calibration gives, and what model.npz holds."""

    period: tuple[int, int]
    """The years that were learnt from."""
    transition: TransitionModel | None
    coefficients: dict[str, float] | None = None
    """SLEUTH's."""
