"""A paragraph for a paper's methods section: what was missing, what was done, and whom to cite."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from gpumixgb.diagnostics.agreement import disagreeing, unchecked
from gpumixgb.diagnostics.missing import Gaps, largest
from gpumixgb.engine.completed import Completed
from gpumixgb.version import __version__

_MOST_NAMES = 8
_REFERENCES = {
    "Barnard and Rubin, 1999": "Barnard, J. and Rubin, D. B. (1999). Small-sample degrees of freedom with "
    "multiple imputation. Biometrika, 86, 948-955.",
    "Bartlett et al., 2015": "Bartlett, J. W., Seaman, S. R., White, I. R. and Carpenter, J. R. (2015). "
    "Multiple imputation of covariates by fully conditional specification: accommodating the substantive "
    "model. Statistical Methods in Medical Research, 24, 462-487.",
    "Chen and Guestrin, 2016": "Chen, T. and Guestrin, C. (2016). XGBoost: a scalable tree boosting system. "
    "Proceedings of the 22nd ACM SIGKDD International Conference on Knowledge Discovery and Data Mining, "
    "785-794.",
    "Deng and Lumley, 2022": "Deng, Y. and Lumley, T. (2022). Multiple imputation through XGBoost. Preprint.",
    "Doove et al., 2014": "Doove, L. L., van Buuren, S. and Dusseldorp, E. (2014). Recursive partitioning "
    "for missing data imputation in the presence of interaction effects. Computational Statistics & Data "
    "Analysis, 72, 92-104.",
    "Honaker et al., 2011": "Honaker, J., King, G. and Blackwell, M. (2011). Amelia II: a program for "
    "missing data. Journal of Statistical Software, 45(7), 1-47.",
    "Little, 1988": "Little, R. J. (1988). Missing-data adjustments in large surveys. Journal of Business & "
    "Economic Statistics, 6, 287-296.",
    "Mayer, 2019": "Mayer, M. (2019). missRanger: fast imputation of missing values. R package.",
    "Rubin, 1987": "Rubin, D. B. (1987). Multiple Imputation for Nonresponse in Surveys. New York: Wiley.",
    "van Buuren, 2018": "van Buuren, S. (2018). Flexible Imputation of Missing Data, 2nd edition. "
    "Boca Raton: Chapman & Hall/CRC.",
}
_CHAINED = "chained equations (van Buuren, 2018) with "
_MATCHING = "predictive mean matching (Little, 1988)"
_BOOSTING = f"{_CHAINED}gradient-boosted trees (Chen and Guestrin, 2016)"
_METHODS = {
    "pmm": f"{_CHAINED}{_MATCHING} for numbers and logistic models for categories",
    "norm": f"{_CHAINED}Bayesian linear regression for numbers and logistic models for categories",
    "cart": f"{_CHAINED}classification and regression trees (Doove et al., 2014)",
    "rf": f"{_CHAINED}random forests (Doove et al., 2014)",
    "missranger": "the predictions of iterated random forests, after Mayer's missRanger (Mayer, 2019)",
    "amelia": "draws from a multivariate normal model, fitted by the EM algorithm (Honaker et al., 2011)",
    "sample": "random draws from each variable's observed values",
    "naive": "each variable's mean or commonest level",
}
_OPTIONS = {
    "cluster": "The imputation allowed for the clustering of rows by {}.",
    "time": "Repeated measurements were ordered by {}.",
    "by": "Each group of {} was imputed separately.",
    "derived": "The imputed values of {} were computed from the other variables.",
    "bounds": "The imputed values of {} were kept within set bounds.",
    "delta": "To depart from the assumption of missing at random, the imputed values of {} were shifted.",
    "assigned": "After imputation, each data set was used to compute {}.",
}


def methods_paragraph(completed: Completed, gaps: Gaps, formula: str | None) -> tuple[str, list[str]]:
    """Write the paragraph and its references. `formula` is any model that the imputations were made for."""
    sentences = [*_what_was_missing(completed, gaps)]
    if any(gaps.filled.values()) or not completed.completions.knows_gaps:
        sentences += _what_was_done(completed, gaps, formula)
    text = " ".join(sentences)
    return text, [reference for citation, reference in _REFERENCES.items() if citation in text]


def _listing(names: Iterable[Hashable] | Hashable) -> str:
    words = list(map(str, names)) if isinstance(names, list | Mapping | set) else [str(names)]
    if len(words) > _MOST_NAMES + 1:
        words[_MOST_NAMES:] = [f"{len(words) - _MOST_NAMES:,} others"]
    return " and ".join([", ".join(words[:-1]), words[-1]] if words[1:] else words)


def percent(count: int, total: int) -> str:
    """Write a share to one decimal, but never round some to none or to all."""
    text = f"{count / max(total, 1):.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text) if 0 < count < total else text


def _what_was_missing(completed: Completed, gaps: Gaps) -> Iterator[str]:
    rows, names = completed.completions.n_rows, completed.completions.names
    size = f"The data had {rows:,} records and {len(gaps.missing):,} variables"
    if not completed.completions.knows_gaps:
        yield f"{size}. [State how much was missing: the long form does not show it.]"
    elif incomplete := largest(gaps.missing):
        shares = [f"{names[position]} ({percent(gaps.missing[position], rows)})" for position in incomplete]
        lacking = rows - gaps.complete_rows
        yield f"{size}, and {lacking:,} of the records ({percent(lacking, rows)}) lacked at least one value."
        yield f"Values were missing for {_listing(shares)}."
    else:
        yield f"{size}, with no missing value."


def _what_was_done(completed: Completed, gaps: Gaps, formula: str | None) -> Iterator[str]:
    settings, trace, m = completed.settings, completed.trace, completed.completions.m
    made = f"{m} completed data set{'s' * (m > 1)}"
    if "method" not in settings:
        yield f"We analysed {made}. [State how they were imputed: the long form does not say.]"
    else:
        iterations, marginal = trace.means.shape[1], settings["method"] in ("sample", "naive")
        run = f"{iterations} iterations, " * (iterations > 1) + f"seed {completed.seed}"
        yield (
            f"Assuming that they were missing {'completely ' * marginal}at "
            f"random, we created {made} by {_method(settings)}, using gpumixgb {__version__} "
            f"(method {settings['method']}, {run})."
        )
        if not marginal:
            chosen = "A chosen set of the" if settings.get("predictors") is not None else "All the"
            yield f"{chosen} other variables served as candidate predictors."
        if unused := [name for name in completed.passed_through if name != settings.get("cluster")]:
            yield f"We neither imputed nor used {_listing(unused)}."
    if formula:
        yield f"Imputations were drawn to be compatible with the model {formula} (Bartlett et al., 2015)."
    for option, sentence in _OPTIONS.items():
        # The long form does not say how its imputation treated the clusters that it holds.
        if settings.get(option) not in (None, [], {}) and (option != "cluster" or "method" in settings):
            yield sentence.format(_listing(settings[option]))
    names = completed.completions.names
    if left := [
        names[position] for position in gaps.missing if gaps.missing[position] > gaps.filled[position]
    ]:
        yield f"Some or all of the missing values of {_listing(left)} were not imputed."
    if pairs := [f"{first} with {second}" for first, second in completed.never_together]:
        yield f"No record observed {_listing(pairs)}, so the data do not identify their relation."
    if not unchecked(trace, settings):
        apart = disagreeing(trace, settings)
        verdict = (
            f"differed by more than chance for {_listing(apart)}" if apart else "agreed to within chance"
        )
        yield f"The means of the chains {verdict} (largest R-hat {max(trace.rhat().values()):.2f})."
    if m > 1:
        yield (
            "Estimates from the completed data sets were combined by Rubin's rules (Rubin, 1987), with "
            "small-sample degrees of freedom (Barnard and Rubin, 1999)."
        )


def _method(settings: Mapping[str, Any]) -> str:
    if settings["method"] in _METHODS:
        return _METHODS[settings["method"]]
    start = " that start from a regression," * (settings["method"] == "mixgb-oob")
    draws = "their predictions as the imputed values" if settings.get("pmm_type", 2) is None else _MATCHING
    return f"{_BOOSTING}{start} and {draws}, building on mixgb (Deng and Lumley, 2022)"
