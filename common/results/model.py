"""The fitted model, and its file."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Self, TypeGuard

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import ndtri

from causalrff.common.data import Source, read_code_table, read_covariates
from causalrff.common.errors import InputError, MalformedError
from causalrff.common.models.fitted import PosteriorModel, SiteWeights
from causalrff.common.models.format1.resampled import ResampledModel
from causalrff.common.models.format1.scaling import Scaling
from causalrff.common.models.latent.stored import LatentModel
from causalrff.common.models.prediction import Prediction
from causalrff.common.models.survival import SurvivalModel
from causalrff.common.names import did_you_mean, listed, quoted
from causalrff.common.records import Array, Arrays, Record, expect
from causalrff.common.study.plan import Study
from causalrff.common.study.with_codes import coded_study

FORMAT = 2
MAX_MODEL_BYTES = 2 << 30
BATCH_ROWS = 512


Fitted = PosteriorModel | LatentModel | SurvivalModel | ResampledModel
_KINDS: dict[str, type[Fitted]] = {
    "posterior": PosteriorModel,
    "latent": LatentModel,
    "survival": SurvivalModel,
    "resampled": ResampledModel,
}


class Unseen(BaseModel):
    """What a study gave its model no way to learn."""

    ignored: list[str] = []  # the covariates that did not vary
    levels: dict[str, list[int]] = {}  # the codes of each covariate's levels that nobody had


class _Version(BaseModel):
    format: int


class _Header(_Version):
    study: Study
    sites: tuple[str, ...]
    kind: str = "resampled"
    heterogeneity_confirmed: bool | None = None
    unseen: Unseen = Unseen()
    new_site_sd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    codes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Model:
    """What treatment is expected to do for a patient at a site. It holds no rows."""

    study: Study
    sites: tuple[str, ...]
    fitted: Fitted
    # Whether held-out patients confirmed that effects differ, or None if that was not tested.
    heterogeneity_confirmed: bool | None = None
    unseen: Unseen = field(default_factory=Unseen)
    # If it is given, `fitted` has one more site, which stands for any that was not in the study.
    # This is how far the effect there may be from that site's, beyond what its draws show.
    new_site_sd: float | None = None
    codes: tuple[str, ...] | None = None  # those that were chosen, if the plan has [codes]

    @cached_property
    def _modelled(self) -> Study:
        return self.study if self.codes is None else coded_study(self.study, self.codes)

    def __repr__(self) -> str:
        return f"<Model of {self.study.name!r} at {listed(self.sites)}>"

    def effect(
        self,
        patients: Source,
        site: str | None = None,
        mapping: Path | str | None = None,
        at: float | None = None,
        arm: str | None = None,
        codes: Source | None = None,
    ) -> Array:
        """The expected outcome if treated, minus that if not, for each of the `patients`.

        `site` names whose model applies, or is None for a site that was not in the study. `mapping`
        is the path of any mapping file. In a survival study the outcome is the risk by the horizon,
        or by the earlier time `at`. With more than two arms, `arm` names the one to compare with
        the reference. After a plan with [codes], `codes` is the table of the patients' codes.
        """
        return (
            self.at(at)._predict_table(patients, site, mapping, codes, [self._arm(arm)])[0].effect
        )

    def effect_interval(
        self,
        patients: Source,
        site: str | None = None,
        mapping: Path | str | None = None,
        at: float | None = None,
        arm: str | None = None,
        codes: Source | None = None,
    ) -> tuple[Array, Array]:
        """The `effect`'s limits, for these `patients`, `site`, `mapping`, `at`, `arm`, `codes`."""
        (prediction,) = self.at(at)._predict_table(patients, site, mapping, codes, [self._arm(arm)])
        return prediction.effect_low, prediction.effect_high

    def outcomes(
        self,
        patients: Source,
        site: str | None = None,
        mapping: Path | str | None = None,
        at: float | None = None,
        codes: Source | None = None,
    ) -> dict[str, Array]:
        """The `patients`' expected outcomes in each arm, by its label in the plan.

        `site`, `mapping`, `at` and `codes` are as for `effect`.
        """
        labels = self.study.treatment.labels
        found = self.at(at)._predict_table(patients, site, mapping, codes, range(1, len(labels)))
        outcomes = [found[0].outcome_control, *(each.outcome_treated for each in found)]
        return dict(zip(labels, outcomes, strict=True))

    def at(self, time: float | None) -> "Model":
        """A survival study's model of the risk by any `time` given, in the plan's unit."""
        if time is None:
            return self
        horizon, unit = self.study.outcome.horizon, self.study.outcome.time_unit
        if not (horizon and isinstance(self.fitted, SurvivalModel)):
            raise InputError(
                f"a time is for a survival outcome, and that of {quoted(self.study.name)} is "
                f"{self.study.outcome.type}. Leave the time out."
            )
        if not (isinstance(time, Real) and 0 < time / horizon <= self.fitted.ends[-1]):
            last = horizon * self.fitted.ends[-1]
            raise InputError(
                f"the model gives risks by a time over 0 and up to {last:g} {unit}, and not by "
                f"{time!r}. Give such a time, or run the study with a longer horizon."
            )
        return replace(self, fitted=self.fitted.until(time / horizon))

    def predict(self, covariates: Array, site: str | None, arm: int = 1) -> Prediction:
        """At a `site`, or a new one for None, from `covariates` and an `arm` as in a `Cohort`.

        After a plan with [codes], `CodeTable.covariates` follow the plan's own.
        """
        index, predict = self.place(site), self.fitted.predict
        if isinstance(self.fitted, PosteriorModel | SurvivalModel):  # the others have two arms
            predict = partial(self.fitted.predict, arm=arm)
        batches = np.array_split(covariates, range(BATCH_ROWS, len(covariates), BATCH_ROWS))
        found = [vars(predict(self._modelled, batch, index)) for batch in batches]
        whole = Prediction(*(np.concatenate([each[key] for each in found]) for key in found[0]))
        if site is not None or not self.new_site_sd:
            return whole
        margin = float(ndtri(0.975)) * self.new_site_sd
        return whole.widened(margin, self.study.outcome.kind.largest_effect)

    def for_site(self, site: str) -> "Model":
        """The same model without any other site's weights."""
        fitted = self.fitted.of_site(self.place(site))
        return replace(self, sites=(site,), fitted=fitted, new_site_sd=None)

    def with_own_weights(self, own: Mapping[str, Record]) -> "Model":
        """The model with some sites' `own` weights, in place of their peer groups'."""
        if isinstance(self.fitted, ResampledModel):
            return self
        weights = {self.place(s): each for s, each in own.items() if isinstance(each, SiteWeights)}
        return replace(self, fitted=self.fitted.with_own(weights))

    def to_bytes(self) -> bytes:
        header = _Header(
            format=FORMAT,
            study=self.study,
            sites=self.sites,
            kind=next(name for name, kind in _KINDS.items() if isinstance(self.fitted, kind)),
            heterogeneity_confirmed=self.heterogeneity_confirmed,
            unseen=self.unseen,
            new_site_sd=self.new_site_sd,
            codes=self.codes or (),
        ).model_dump_json()
        arrays = {"header": np.frombuffer(header.encode(), np.uint8), **self.fitted.arrays()}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, label: str) -> Self:
        """The model in some `data`, which an error calls by its `label`."""
        try:
            arrays = _read_arrays(data)
            text = arrays.pop("header").tobytes()
            if (version := _Version.model_validate_json(text).format) > FORMAT:
                raise InputError(
                    f"{label} has format {version}, and this release reads up to {FORMAT}. "
                    "Upgrade causalrff."
                )
            header = _Header.model_validate_json(text)
            fitted = _KINDS[header.kind].from_arrays(
                _from_format_1(arrays) if version == 1 else arrays
            )
            codes = header.codes if header.study.codes else None
            study = header.study if codes is None else coded_study(header.study, codes)
            fitted.check(study, len(header.sites) + (header.new_site_sd is not None))
        except InputError:
            raise
        # zipfile, zlib and numpy each have errors of their own for damaged bytes.
        except Exception as error:
            cause = f" ({error})" if isinstance(error, MalformedError) else ""
            raise InputError(
                f"{label} is not a CausalRFF model, or is damaged{cause}. "
                "Give the model.npz from a study's result folder."
            ) from None
        # A private study's means are noisy, and cannot say that nobody had a level.
        if version == 1 and isinstance(fitted, ResampledModel) and not header.study.privacy:
            header.unseen = _unseen_in_format_1(header.study, fitted.heads.scaling)
        facts = header.heterogeneity_confirmed, header.unseen, header.new_site_sd, codes
        return cls(header.study, header.sites, fitted, *facts)

    @classmethod
    def read(cls, path: Path) -> Self:
        """The model in the file at `path`."""
        try:
            if path.stat().st_size > MAX_MODEL_BYTES:
                raise InputError(f"{path} is too large to be a model. Give a study's model.npz.")
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Give a study's model.npz.") from None
        return cls.from_bytes(data, str(path))

    def expects(self, codes: Source | None) -> TypeGuard[Source]:
        """Whether it reads these `codes`. Raises `InputError` if they are absent or needless."""
        if self.codes is not None and codes is None:
            raise InputError(
                "this model needs the patients' codes. Give their table of patient id and code "
                "with --codes (codes= in Python)."
            )
        if self.codes is None and codes is not None:
            raise InputError("this model's plan has no [codes]. Leave the codes out.")
        return codes is not None

    def _predict_table(
        self,
        patients: Source,
        site: str | None,
        mapping: Path | str | None,
        codes: Source | None,
        arms: Iterable[int],
    ) -> list[Prediction]:
        self.place(site)
        path = Path(mapping) if mapping else None
        covariates = read_covariates(patients, self.study, path)
        if self.expects(codes):
            table = read_code_table(patients, codes, self.study, path)
            covariates = np.hstack([covariates, table.covariates(self.codes or ())])
        return [self.predict(covariates, site, arm) for arm in arms]

    def _arm(self, label: str | None) -> int:
        # Here, because it loads polars, whose threads a site's process must not have when it forks.
        from causalrff.common.data.labels import Labels

        reference, *others = self.study.treatment.labels
        if label is None and not others[1:]:
            return 1
        found = None if label is None else Labels([reference, *others]).find(str(label))
        if found not in others:
            raise InputError(
                f"name the arm to compare with {quoted(reference)}, as arm=. "
                f"The model has {listed(others)}."
            )
        return 1 + others.index(found)

    def _why_no_new_site(self) -> str:
        if isinstance(self.fitted, ResampledModel):
            return "release 0.1.0 wrote it, and did not store how sites differ. Run the study again"
        if len(self.study.without(()).sites) > 1:
            return "it is one site's own copy. Ask the analyst for the study's model.npz"
        return "its study had one site, and so cannot show how sites differ"

    def place(self, site: str | None) -> int:
        """Where a `site`, or a new one for None, is in `fitted`. Raises `InputError` if nowhere."""
        if site is None:
            if self.new_site_sd is None:
                raise InputError(
                    "this model cannot predict for a site that was not in the study: "
                    f"{self._why_no_new_site()}. To use one site's model, name it with --site "
                    f"(site= in Python). It has {listed(self.sites)}."
                )
            return len(self.sites)
        site = str(site)  # a hospital may go by its number
        if site not in self.sites:
            hint = did_you_mean(site, self.sites) or f" It has {listed(self.sites)}."
            raise InputError(f"the model has no site named {quoted(site)}.{hint}")
        return self.sites.index(site)


def _from_format_1(arrays: Arrays) -> Arrays:
    """Format 1 did not store its intervals' widths. These are the ones that it meant."""
    return arrays | {"width": np.array(2.7 if "latent.weights" in arrays else 2.4)}


def _unseen_in_format_1(study: Study, scaling: Scaling) -> Unseen:
    """Format 1 kept a column for whatever varied. The first level takes what the others leave."""
    found, kept = Unseen(), list(zip(scaling.columns(study), scaling.centre, strict=True))
    for name, covariate in study.covariates.items():
        shares = {c.level: mean for c, mean in kept if c.covariate == name and c.kind != "missing"}
        if not shares:
            found.ignored.append(name)
        elif covariate.levels:
            seen = [*shares, *[0] * bool(abs(sum(shares.values()) - 1) > 1e-9)]
            found.levels[name] = [at for at in range(len(covariate.levels)) if at not in seen]
    return found


def _read_arrays(data: bytes) -> Arrays:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    expect(unpacked <= MAX_MODEL_BYTES, "it unpacks to more than any model")
    with np.load(io.BytesIO(data), allow_pickle=False) as stored:
        return {name: stored[name] for name in stored.files}
