"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from interp.errors import InputError

DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="digits, mnist, fashion-mnist, cifar10, a folder of images, "
        "or a CSV, TSV, Parquet, .npy or .npz file.",
    ),
]
DataDirOption = Annotated[
    Path | None,
    typer.Option("--data-dir", help="Read a built-in data set from here instead of downloading."),
]
TargetOption = Annotated[str | None, typer.Option("--target", help="The column to predict.")]
TestOption = Annotated[Path | None, typer.Option("--test", help="A file of test rows.")]
TestFractionOption = Annotated[
    float | None,
    typer.Option("--test-fraction", help="The share held out if there is no test part [0.2]."),
]
TaskOption = Annotated[
    str | None,
    typer.Option("--task", help="classification or regression [the target's values decide]."),
]
DropOption = Annotated[
    list[str] | None, typer.Option("--drop", help="A column that is not a feature; repeatable.")
]
DecimalOption = Annotated[
    str | None, typer.Option("--decimal", help="'.' or ',', where a file leaves that open.")
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Decides every random choice.")]
SizeOption = Annotated[
    int | None,
    typer.Option("--n", "-n", min=1, help="Use this many training rows: a seeded sample."),
]
ConditionOption = Annotated[
    str | None,
    typer.Option("--randomize", help="random-labels, shuffled-pixels, random-pixels or gaussian."),
]
CorruptionOption = Annotated[
    float | None,
    typer.Option("--corruption", help="Redraw each training label with this probability."),
]
KernelOption = Annotated[
    str,
    typer.Option(
        "--kernel", help="rbf, laplacian, exponential, matern, linear, polynomial, nngp or ntk."
    ),
]
DegreeOption = Annotated[int, typer.Option("--degree", help="Of the polynomial kernel.")]
DepthOption = Annotated[int, typer.Option("--depth", help="Hidden layers of nngp and ntk.")]
FeaturesOption = Annotated[
    str | None,
    typer.Option("--features", help="For images: gabor, wavelet, scattering or random-conv."),
]
FeatureOptionsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--feature-option", metavar="NAME=VALUE", help="Such as n_filters=4096; repeatable."
    ),
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu or cuda.")]
MemoryOption = Annotated[
    str | None, typer.Option("--memory", help="Such as 4GB [80% of what is free].")
]
ScratchOption = Annotated[
    Path | None,
    typer.Option("--scratch", help="The folder for tiles beyond --memory [the system's]."),
]
CheckpointOption = Annotated[
    Path | None,
    typer.Option("--checkpoint", help="A folder from which a killed fit resumes; not its --loo."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Work on this Dask scheduler's workers."),
]

STORE_WORDS = {
    "memory": "in memory",
    "host": "streamed from RAM to the GPU",
    "disk": "streamed from disk",
    "cluster": "on the Dask workers",
}


def condition_words(settings: dict[str, Any]) -> str:
    from interp.datasets import CONDITIONS

    share = settings["corruption"]
    return CONDITIONS[settings["condition"]] + ("" if share is None else f", p = {share:g}")


def check_not_input(output: Path, *others: str | Path | None) -> None:
    """Refuse to write over a file that the same command reads or writes."""
    output = output.expanduser().resolve()
    for other in others:
        if other and output == Path(other).expanduser().resolve():
            raise InputError(f"writing {output} would destroy another of this command's files")
