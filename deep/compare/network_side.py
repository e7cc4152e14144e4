"""A network: trained until it has converged, or regularised and stopped early."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from interp.datasets.dataset import Array
from interp.deep.compare.contender import Contender, Cost, identity, measured, timed
from interp.deep.compare.splits import Cell, Split
from interp.deep.compare.study import NetworkModel
from interp.deep.configuration import Recipe, Run
from interp.deep.evaluation import Outputs, scores
from interp.deep.hardware import require_memory, select_device
from interp.deep.inputs import Preprocessing
from interp.deep.job import Job
from interp.deep.measures.measuring import as_preprocessed, measure
from interp.deep.own_networks import own_module
from interp.deep.results import Result, load_run
from interp.deep.trainer import DIVERGED, NOT_FITTED
from interp.errors import InputError
from interp.kernels.encoding import is_frame
from interp.records import Record

# SGD's first three trials then span 0.01 to 0.09. Below that, converging takes most of a study.
_MIDDLE_RATE = 0.03
# The first trials then span the usual values and those that a few hundred steps need to feel.
_MIDDLE_DECAY = {"sgd": 5e-3, "adam": 1e-3, "adamw": 0.1}
# A small set's epoch is a step or two, and too few of those would stop a network at a hiccup.
_PATIENT_STEPS = 50
# Checking the fit between epochs adds about a quarter.
_TIMED_BATCHES, _WITH_CHECKS = 4, 1.25
_REGULARISERS = ("weight_decay", "dropout", "random_crop", "augment", "early_stopping")


@dataclass(frozen=True, eq=False)
class NetworkFit(Contender):
    """Weights and checkpoints go into `folder`."""

    model: NetworkModel
    folder: Path
    module_hash: str | None

    @property
    def tuned(self) -> str | None:
        if self.regularised:
            return "weight decay"
        return "learning rate" if self.model.options.get("learning_rate") is None else None

    @property
    def step(self) -> float:
        return 10.0 if self.regularised else 3.0

    @property
    def interpolant(self) -> bool:
        return not (self.regularised or any(map(self.model.options.get, _REGULARISERS)))

    @cached_property
    def first_job(self) -> Job:
        return self.job(self.design.split(self.design.study.seeds[0]), Cell(self.sizes[0], 0.0))

    @property
    def takes_tokens(self) -> bool:
        return self.first_job.preprocessing.unscaled == "int64"

    @property
    def ends_in_dense_layer(self) -> bool:
        inputs = self.first_job.preprocessing(self.first_job.data.x_train[:2])
        return hidden_layer(self.first_job.trainer(inputs.device).model, inputs) is not None

    @property
    def inputs(self) -> str:
        encoded = "text, dates and gaps encoded, " * is_frame(self.design.data.x_train)
        return encoded + self.first_job.preprocessing.description

    def described(self) -> Record:
        network, recipe = self.model.network, self.first_job.recipe
        module = own_module(network, 0)
        end = "until its loss converges" if recipe.until_converged else "until it first fits"
        if recipe.has_length or not recipe.stop_when_fitted:
            end = f"for {recipe.max_epochs} epochs of the {recipe.schedule} schedule"
        end = "to its best epoch on the validation rows" if recipe.early_stopping else end
        name = network if module is None else f"Your {type(module).__name__}"
        how = f"trained by {recipe.optimizer} on the {recipe.loss} loss"
        how += " of standardised targets" * any(self.first_job.preprocessing.target_mean or ())
        options = [f"{key} = {value}" for key, value in self.model.options.items()]
        augment = "+".join(filter(None, [recipe.augment, "random crops" * recipe.random_crop]))
        return {
            "description": ", ".join([f"{name}, {how} {end}", *options]),
            "inputs": self.inputs,
            "augment": augment or None,
        }

    def settings(self, split: Split, cell: Cell) -> Record:
        recipe = identity(self._recipe(cell.n, 1.0).as_record())
        own = self.first_job.trained_on if self.module_hash else {}
        return {"network": self.module_hash or self.model.network, "recipe": recipe} | own

    def job(self, split: Split, cell: Cell, multiple: float = 1.0) -> Job:
        # The job redraws classes itself, so that its record says so and none is lost.
        noise, recipe = cell.noise * bool(self.design.classes), self._recipe(cell.n, multiple)
        condition = "corrupted" if noise else "true"
        run = Run(self.model.network, None, condition, noise or None, split.seed, recipe)
        held = split.validation(cell.noise)
        if recipe.early_stopping and not len(held.y_train):
            raise InputError(f"{self.name} stops early, which needs validation rows")
        data = split.training(Cell(cell.n, cell.noise - noise))
        job = Job(run, data, self.folder, self.module_hash, (held.x_train, held.y_train))
        assert job.configuration["data_hash"] == split.identity(cell)["training"]
        return job

    def module(
        self, split: Split, cell: Cell, multiple: float | None
    ) -> tuple[nn.Module, Preprocessing]:
        """As trained with that multiple or, for None, with its first weights."""
        if multiple is None:
            job = self.job(split, cell)
            return job.trainer(select_device(self.device)).model, job.preprocessing
        result = self._trained(split, cell, multiple)
        return result.model, result.preprocessing

    def run(self, split: Split, cells: Sequence[Cell], multiple: float, test: bool) -> list[Record]:
        return [self._outcome(split, cell, multiple, test) for cell in cells]

    def cut_short(self, n: int, outcome: Record) -> bool:
        recipe = self._recipe(n, 1.0)
        waits = recipe.until_converged and recipe.stop_when_fitted and not recipe.early_stopping
        return waits and not recipe.has_length and outcome.get("epochs") == recipe.max_epochs

    def cost(self, split: Split, cells: Sequence[Cell], test: bool) -> Cost:
        ((n, noise),), rows = cells, len(self.design.data.y_test)
        shape, recipe = self.first_job.preprocessing.shape, self._recipe(n, 1.0)
        require_memory(4 * max(n, rows) * math.prod(shape), select_device(self.device))
        # A tuned network's run takes the weights of its best trial.
        most = 0 if test and self.tuned and self.design.study.trials > 1 else recipe.max_epochs or 0
        # Fitting took about this long on digits, MNIST and CIFAR-10, give or take 3 times.
        usual = (20 + 80 * noise) * max(1000 / n, 1) ** 0.5 * (1 + recipe.until_converged)
        usual = 2 * recipe.patience if recipe.early_stopping else usual
        stops = (recipe.stop_when_fitted or recipe.early_stopping) and not recipe.has_length
        # Predicting takes a third of training's time, and a small batch as long as a full one.
        epoch = max(n, recipe.batch_size) + self.design.validation * recipe.early_stopping / 3
        once = (n + self.design.validation + 2 * test * (n + rows)) / 3
        epochs = min(usual, most) if stops else most, most
        return Cost(*((count * epoch + once) * self._example_seconds + 0.05 for count in epochs))

    @cached_property
    def _example_seconds(self) -> float:
        """The time of training on one example, from a few batches."""
        data, recipe = self.design.data, self._recipe(1, 1.0)
        n = min(max(_TIMED_BATCHES * recipe.batch_size, self.design.classes), len(data.y_train))
        run = Run(
            self.model.network, n, recipe=replace(recipe, compile=False, early_stopping=False)
        )
        trainer = Job(run, data.subset(None, 0), self.folder).trainer(select_device(self.device))
        # Reading the loss waits for a GPU.
        seconds = [timed(lambda k: float(trainer.run_epoch(k)), epoch)[1] for epoch in (1, 2, 3)]
        return _WITH_CHECKS * min(seconds) / n

    def _recipe(self, n: int, multiple: float) -> Recipe:
        options = {"scaling": "shared", "weight_decay": 0.0, **self.model.options}
        options.setdefault("until_converged", "stop_when_fitted" not in options)
        recipe = Run.of(self.model.network, **options).recipe
        target = self.design.study.target_error
        recipe = replace(recipe, target_error=target).settled(self.model.network, n)
        rate = recipe.learning_rate or 0.0
        if self.design.study.trials > 1 and not options.get("learning_rate"):
            rate = max(rate, _MIDDLE_RATE) if recipe.optimizer == "sgd" else rate
        if not self.regularised:
            return replace(recipe, learning_rate=multiple * rate)
        patience = math.ceil(_PATIENT_STEPS / math.ceil(n / recipe.batch_size))
        return replace(
            recipe,
            learning_rate=(self.inherited or 1.0) * rate,
            weight_decay=multiple * (recipe.weight_decay or _MIDDLE_DECAY[recipe.optimizer]),
            early_stopping=True,
            patience=max(recipe.patience, patience),
        )

    def _trained(self, split: Split, cell: Cell, multiple: float) -> Result:
        job, device = self.job(split, cell, multiple), select_device(self.device)
        job.execute(device)
        result = load_run(job.folder, job.module)
        result.model.to(device)
        return result

    def _outcome(self, split: Split, cell: Cell, multiple: float, test: bool) -> Record:
        result, data = self._trained(split, cell, multiple), split.training(cell)
        record, x_test = result.record, self.design.data.x_test
        hardware = {key: record["hardware"][key] for key in ("device", "threads")}
        setting = "weight_decay" if self.regularised else "learning_rate"
        facts: Record = {
            "setting": record["configuration"][setting],
            **{"epochs": record["epochs"], "best_epoch": record.get("best_epoch")},
            "fit_seconds": record["seconds"],
            "hardware": hardware | {"precision": record["precision"]},
            "network": result.folder.name,
        }
        if record["status"] == DIVERGED:
            return facts | {"status": DIVERGED, "note": result.outcome}

        def predict(x: Array) -> Any:
            return result.predict(x) if len(x) else None

        held = predict(data.x_train), predict(split.validation(cell.noise).x_train)
        on_test, predicting = timed(predict, x_test[: None if test else 0])
        outcome = facts | split.scored(cell, *held, on_test, self.regularised)
        stopped = f"stopped after {record['epochs']:,} epochs" * (outcome["status"] == NOT_FITTED)
        outcome |= {"note": stopped, "predict_seconds": predicting, "measures": {}}
        if not test or self.regularised:
            return outcome
        if record["fitted_at_step"] is not None:
            first = result.predict(x_test, at_first_fit=True)
            outcome["first_fit_error"] = self.design.losses(first, self.design.data.y_test).mean()
        if not self.design.classes:
            return outcome
        x, y = result.preprocessing(data.x_train), torch.from_numpy(data.y_train)
        found = partial(measure, result.model, x, y, initial=result.initial_model)
        return outcome | measured(lambda: as_preprocessed(found(device=self.device), result))


def hidden_layer(model: nn.Module, inputs: Tensor) -> Array | None:
    """What the last dense layer of a forward pass takes in, if that is a row for each example."""
    latest, batches = list[Tensor](), list[Tensor]()
    whole = Outputs(model, inputs, classifies=False)
    whole.register_forward_hook(lambda *_: batches.extend(x.to("cpu", copy=True) for x in latest))

    def remember(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        latest[:] = arguments[:1]

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(remember))
        scores(whole, inputs)
    rows = sum(len(batch) for batch in batches if batch.ndim == 2)
    return torch.cat(batches).numpy() if rows == len(inputs) else None
