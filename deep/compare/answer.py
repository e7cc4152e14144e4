"""The findings in plain words, and numbers as people read them. A missing one is empty."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from interp.deep.compare.statistics import (
    KERNEL,
    LAST_LAYER,
    LEAST_SEEDS,
    NETWORK,
    SIGNIFICANT,
    TOO_FEW,
    TRAINED,
    grouped,
)
from interp.deep.results import FAILED
from interp.deep.trainer import DIVERGED, NOT_FITTED
from interp.records import Record

_NO_RIVALS = "No two rival models gave results on the same rows."
# By a key of a run and its value: what happened, and what follows.
_TROUBLES = {
    ("status", NOT_FITTED): ("never fitted the training labels", "They count in the means"),
    ("status", FAILED): ("failed", "They are left out of the means"),
    ("status", DIVERGED): ("diverged", "They are left out of the means"),
    ("cut_short", True): (
        "came to the last epoch before the loss had converged",
        "Raise max_epochs",
    ),
    ("at_edge", True): ("had the best setting at the edge of those tried", "Raise trials"),
}


@dataclass(frozen=True)
class Answer:
    """`findings` are (topic, sentences). `warnings` tell of what may have bent the verdict."""

    headline: str
    evidence: str
    findings: list[tuple[str, str]]
    warnings: list[str]

    def __str__(self) -> str:
        findings = [f"{topic}: {text}" for topic, text in self.findings]
        return "\n\n".join([f"{self.headline} {self.evidence}", *findings, *self.warnings])


def answer(
    design: Record, runs: list[Record], summary: list[Record], differences: list[Record]
) -> Answer:
    models = {model["name"]: model for model in design["models"]}
    rivals = [
        n for n, m in models.items() if m["side"] in (KERNEL, NETWORK) and not m["regularised"]
    ]
    closing, warnings = list(_alike(design, differences)), _warnings(models, runs, differences)
    if design["task"] == "regression":
        unit = f"shares of the targets' variance of {design['variance']:.4g}"
        closing.append(("Errors", f"Mean squared errors, as {unit}."))
    plain, regularised = (_contests(models, differences, kind) for kind in (False, True))
    if not plain:
        why = "It has no rival in this study." if len(rivals) == 1 else _NO_RIVALS
        return Answer(_alone(summary), why, closing, warnings)
    main = _main(plain)
    place = main["n"], main["noise"]
    headline = f"With {noise_level(main['noise'])}, {_verdict(main, models)}."
    evidence = (
        f"Trained on {main['n']:,} rows, {_errors(main)}. {_size(main, design)} {_cost(main)}"
    )
    if len(rivals) > 2:
        picked = "the best of their kind on the validation rows, not on the test rows"
        evidence += f" The two are {picked if design['validation'] else 'the first listed'}."
    if absent := [name for name in rivals if main["n"] not in models[name]["sizes"]]:
        evidence += f" Not run at this size: {joined(absent)}."
    findings = []
    for row in (row for row in regularised if (row["n"], row["noise"]) == place):
        headline += f" With both sides regularised, {_verdict(row, models)}."
        findings.append(("Regularised", f"{_errors(row)}. {_size(row, design)}"))
    findings += _elsewhere(main, plain, regularised, differences, models)
    for row in summary:
        here = (row["model"], row["n"], row["noise"]) == (main["second"], *place)
        if here and row["first_fit_error"] is not None and not row["not_fitted"]:
            first, last = percent(row["first_fit_error"]), percent(row["test_error"])
            text = f"had {first} test error when it first fitted, and ended at {last}"
            findings.append(("At the first fit", f"{row['model']} {text}."))
    return Answer(headline, evidence, findings + closing, warnings)


def winner(row: Record) -> str:
    return str(row["first"] if row["difference"] < 0 else row["second"])


def _across(models: Record, row: Record) -> bool:
    return bool(models[row["first"]]["side"] != models[row["second"]]["side"])


def _contests(models: Record, differences: list[Record], regularised: bool) -> list[Record]:
    """The leading pairs: a kernel and a network, unless no size has both."""
    leading = [row for row in differences if row["leading"] and row["regularised"] == regularised]
    return [row for row in leading if _across(models, row)] or leading


def _main(rows: list[Record]) -> Record:
    """The most data and the least noise: a rule that looks at no result."""
    return min(rows, key=lambda row: (-row["n"], row["noise"]))


def _verdict(row: Record, models: Record) -> str:
    names = {name: name for name in (row["first"], row["second"])}
    if _across(models, row):
        kernel = "the kernel" if row["regularised"] else "exact interpolation"
        if models[row["first"]]["ridge"] and not row["regularised"]:
            kernel = "the kernel with a ridge"
        elif row["first_not_fitted"]:
            kernel = "the kernel (which did not fit its labels)"
        unfitted = row["not_fitted"] > row["first_not_fitted"]
        network = "the network" + " (which did not fit its labels)" * unfitted
        names = {row["first"]: kernel, row["second"]: network}
    better = names.pop(winner(row))
    (worse,) = names.values()
    if row["verdict"] == SIGNIFICANT:
        lead = points(abs(row["difference"]))
        return f"{better} generalises better than {worse}, by {lead} points"
    if row["verdict"] == TOO_FEW:
        return f"there are too few seeds to tell {better} from {worse}"
    return f"there is no significant difference between {better} and {worse}"


def _place(row: Record) -> str:
    return f"{row['n']:,} training rows and {noise_level(row['noise'])}"


def _errors(row: Record) -> str:
    return (
        f"{row['first']} has {percent(row['first_test_error'])} test error and "
        f"{row['second']} has {percent(row['second_test_error'])}"
    )


def _p(row: Record) -> str:
    """To follow a verdict or an interval."""
    text = p_value(row["p_adjusted"])
    return text and (f", p {text}" if text[0] == "<" else f", p = {text}")


def _size(row: Record, design: Record) -> str:
    text = f"The difference is {points(abs(row['difference']))} percentage points"
    if row["verdict"] == TOO_FEW:
        text += f", but an interval and a verdict need {LEAST_SEEDS} seeds, not {row['seeds']}."
    else:
        # The ends follow the sign that makes the difference positive.
        sign = -1 if row["difference"] < 0 else 1
        span = interval(*sorted([sign * row["low"], sign * row["high"]]))
        rows = counted(design["test_rows"], "test row")
        text += f" (95% interval over {row['seeds']} seeds and {rows}: {span}{_p(row)})."
    if row["not_fitted"]:
        text += f" Of these runs, {row['not_fitted']} did not fit the training labels."
    return text


def _cost(row: Record) -> str:
    fit, predict = (
        [duration(row[f"{which}_{step}_seconds"]) for which in ("first", "second")]
        for step in ("fit", "predict")
    )
    return (
        f"One fit took {fit[0]} for {row['first']} and {fit[1]} for {row['second']}; "
        f"predicting the test rows took {predict[0]} and {predict[1]}."
    )


def _brief(row: Record) -> str:
    verdicts = {SIGNIFICANT: f"{winner(row)} is better", TOO_FEW: "too few seeds to tell"}
    verdict = verdicts.get(row["verdict"], "no significant difference")
    return f"With {_place(row)}, {_errors(row)}: {verdict}{_p(row)}."


def _elsewhere(
    main: Record,
    plain: list[Record],
    regularised: list[Record],
    pairs: list[Record],
    models: Record,
) -> Iterator[tuple[str, str]]:
    """Under the most noise, for a network that stopped at a smaller size, and over all settings."""
    if not _across(models, main):
        return
    for topic, contests in {"Under noise": plain, "Regularised, under noise": regularised}.items():
        noisier = [
            row for row in contests if row["n"] == main["n"] and row["noise"] > main["noise"]
        ]
        yield from ((topic, _brief(row)) for row in noisier[-1:])
    kernels = {(row["n"], row["noise"], row["first"]) for row in plain}
    against = [row for row in pairs if (row["n"], row["noise"], row["first"]) in kernels]
    for (network,), rows in grouped(against, "second").items():
        if models[network]["side"] == NETWORK and _main(rows)["n"] < main["n"]:
            yield f"At the largest size of {network}", _brief(_main(rows))
    for topic, contests in {"Overall": plain, "Overall, regularised": regularised}.items():
        if len(contests) > 1 and any(row["verdict"] != TOO_FEW for row in contests):
            wins = [
                models[winner(row)]["side"] for row in contests if row["verdict"] == SIGNIFICANT
            ]
            tally = (
                f"Of {len(contests)} settings of size and noise, the best kernel wins "
                f"{wins.count(KERNEL)} and the best network {wins.count(NETWORK)}"
            )
            open_ = len(contests) - len(wins)
            yield topic, tally + (f"; {open_} cannot be called." if open_ else ".")


def _alike(design: Record, differences: list[Record]) -> Iterator[tuple[str, str]]:
    """Each network beside the kernels that are derived from it."""
    by_pair = grouped(differences, "first", "second")
    topics = {"Its own kernels": (KERNEL, TRAINED), "Features or classifier": (LAST_LAYER,)}
    for topic, sides in topics.items():
        pairs = [(m["name"], m["beside"]) for m in design["models"] if m["side"] in sides]
        rows = [_main(by_pair[pair]) for pair in pairs if pair in by_pair]
        sentences = [
            f"With {_place(some[0])}, {network} has {percent(some[0]['second_test_error'])}; "
            f"{joined([_derived(row) for row in some])}."
            for (network, *_), some in grouped(rows, "second", "n", "noise").items()
        ]
        if sentences:
            yield topic, " ".join(sentences)


def _derived(row: Record) -> str:
    kernel, verdict = row["first"].removeprefix(f"{row['second']} "), row["verdict"]
    name = "interpolation on its last hidden layer" if kernel == LAST_LAYER else f"its {kernel}"
    if verdict == SIGNIFICANT:
        verdict = "better" if row["difference"] < 0 else "worse"
    return f"{name} has {percent(row['first_test_error'])} ({verdict}{_p(row)})"


def _alone(summary: list[Record]) -> str:
    if not (rows := [row for row in summary if row["seeds"]]):
        return "No run gave a result."
    row = _main(rows)
    return f"With {_place(row)}, {row['model']} has {percent(row['test_error'])} test error."


def _warnings(models: Record, runs: list[Record], differences: list[Record]) -> list[str]:
    lines = []
    for (key, value), (what, then) in _TROUBLES.items():
        if some := [run for run in runs if run.get(key) == value]:
            counts = ", ".join(f"{k}: {v}" for k, v in Counter(r["model"] for r in some).items())
            lines.append(f"{len(some):,} of {counted(len(runs), 'run')} {what} ({counts}). {then}.")
    for pair in grouped((row for row in differences if row["leading"]), "first", "second"):
        if len({frozenset(str(models[name]["augment"]).split("+")) for name in pair}) > 1:
            each = joined([f"{name} has {models[name]['augment'] or 'none'}" for name in pair])
            lines.append(f"Two rivals do not have the same augmentation: {each}.")
    return lines


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 99.5:
        return f"{seconds:.2g} s" if seconds >= 0.001 else "under 0.001 s"
    return f"{seconds / 60:.2g} min" if seconds < 5970 else f"{seconds / 3600:,.1f} h"


def percent(share: float | None) -> str:
    return "" if share is None else f"{points(share)}%"


def points(difference: float | None) -> str:
    """A difference of shares, in percentage points. A regression's may be tiny."""
    if difference is None:
        return ""
    digits = ".2g" if 0 < abs(difference) < 1e-4 else "z.2f"
    return format(100 * difference, digits).replace("-", "−")


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{points(low)} to {points(high)}"


def p_value(p: float | None) -> str:
    if p is None:
        return ""
    return "< 0.0001" if p < 1e-4 else f"{p:.2g}" if abs(p - 0.05) > 0.001 else f"{p:.4f}"


def noise_level(noise: float) -> str:
    return f"{100 * noise:g}% label noise" if noise else "true labels"


def printable(text: str) -> str:
    """A space for each character that XML or UTF-8 cannot hold, or that breaks a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", text)
