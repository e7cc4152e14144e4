"""`interp plan`."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from interp.cli import options as shared
from interp.cli.output import JsonOption, print_json, print_table
from interp.errors import InputError


def plan(
    source: Annotated[
        str | None, typer.Argument(metavar="DATA", help="As for `fit`; or give --n and --d alone.")
    ] = None,
    data_dir: shared.DataDirOption = None,
    target: shared.TargetOption = None,
    test: shared.TestOption = None,
    test_fraction: shared.TestFractionOption = None,
    task: shared.TaskOption = None,
    drop: shared.DropOption = None,
    decimal: shared.DecimalOption = None,
    n: shared.SizeOption = None,
    d: Annotated[
        int | None, typer.Option("--d", "-d", min=1, help="Columns, without DATA [784].")
    ] = None,
    targets: Annotated[int, typer.Option(min=1, help="Classes or targets, without DATA.")] = 10,
    features: shared.FeaturesOption = None,
    feature_option: shared.FeatureOptionsOption = None,
    kernel: shared.KernelOption = "rbf",
    gamma: Annotated[
        str, typer.Option(help="As for `fit`; it does not change the plan.")
    ] = "scale",
    ridge: Annotated[float, typer.Option(help="Added to K's diagonal.")] = 0.0,
    degree: shared.DegreeOption = 3,
    depth: shared.DepthOption = 1,
    device: shared.DeviceOption = "auto",
    memory: shared.MemoryOption = None,
    scratch: shared.ScratchOption = None,
    checkpoint: shared.CheckpointOption = None,
    scheduler: shared.SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the method, memory and rough time of a fit, without running it.

    Example: interp plan --n 100000 --d 784 --memory 32GB
    """
    from interp.backends.memory import format_bytes
    from interp.kernels import make_kernel
    from interp.solver.job import Job
    from interp.solver.places import Places, backend_for
    from interp.solver.plan import Planner, budget_for

    if source is None and n is not None:
        if features:
            raise InputError("--features needs DATA: give the features' width as --d instead")
        backend, places = backend_for(device, scheduler), Places.of(scratch, checkpoint, scheduler)
        job = Job.of_kernel(n, d or 784, make_kernel(kernel, degree=degree, depth=depth))
        job, budget = replace(job, targets=targets), budget_for(backend, memory)
        result = Planner(job, backend, budget, places=places).plan(ridge)
    elif d is not None:
        raise InputError("--d describes data that is not at hand: give it with --n and no DATA")
    else:
        from interp import datasets
        from interp.cli import inputs

        data = datasets.load(
            source or "digits", folder=data_dir, target=target, test=test,
            test_fraction=test_fraction, task=task, drop=drop or (), decimal=decimal,
        ).subset(n)  # fmt: skip
        result = inputs.estimator_for(
            data, features, feature_option, False, kernel=kernel, gamma=inputs.parse_gamma(gamma),
            ridge=ridge, degree=degree, depth=depth, device=device, memory=memory,
            scratch=scratch, checkpoint=checkpoint, client=scheduler,
        ).plan(data.x_train, data.y_train)  # fmt: skip

    if as_json:
        print_json(asdict(result))
        return
    tiles = shared.STORE_WORDS[result.store]
    if result.stored_bytes:
        folder = f" in {result.folder}" if result.folder else ""
        tiles += f": up to {format_bytes(result.stored_bytes)}{folder}"
    print_table(
        [
            ("rows", f"{result.n:,}"),
            ("method", f"{result.method} on {result.device}, in tiles of {result.tile:,}"),
            (
                "memory",
                f"{format_bytes(result.bytes)} of {format_bytes(result.budget_bytes)} allowed",
            ),
            ("least memory", format_bytes(result.minimum_bytes)),
            ("tiles", tiles),
            ("K kept", f"{result.kept_share:.0%} (the rest is recomputed)"),
            ("time", f"roughly {result.seconds:,.{0 if result.seconds > 10 else 1}f} s"),
        ]
    )
