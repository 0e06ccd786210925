"""Settings that the rest of a recipe leaves without effect.

This is for a recipe that is about to be used. The one stored in a model is not checked, so that any model opens.
"""

from collections.abc import Iterator
from functools import reduce

from trainshed.recipe.schema import Recipe
from trainshed.training.settings import GradientSettings

Idle = Iterator[tuple[str, str]]  # a setting's dotted name, and the reason


def idle_settings(recipe: Recipe) -> Idle:
    for dotted, reason in (*_of_data(recipe), *_of_model(recipe), *_of_schedules(recipe)):
        *titles, name = dotted.split(".")
        section = reduce(getattr, titles, recipe)
        if getattr(section, name) != type(section).model_fields[name].default:
            yield dotted, reason


def _of_data(recipe: Recipe) -> Idle:
    """`split.valid` is never among them, since crossvalidate takes it."""
    data, split = recipe.data, recipe.data.split
    if split.days or split.valid_from:
        reason = f"the split goes by {'days' if split.days else 'cut-off dates'}"
        yield "data.split.test", reason
        if recipe.retrain.replay:
            yield "retrain.replay", reason
    if data.test and data.format != "parallel":  # whose shares are always filled in
        yield "data.split.test", "data.test names the files"
    if not data.time or split.valid_from:
        yield "data.split.max_rows", "it caps shares in a split by data.time"
    yield from ((f"data.{key}", f"the format is {data.format}") for key in data.traits.ignores)


def _of_model(recipe: Recipe) -> Idle:
    model = recipe.model
    if isinstance(model, GradientSettings):
        unheeded = {"adagrad": ["betas"], "sgd": ["betas", "epsilon"]}.get(model.optimizer, [])
        yield from ((f"model.{key}", f"the optimizer is {model.optimizer}") for key in unheeded)
    # `auto` may leave the data to a family that continues.
    if recipe.retrain.replay and not model.CONTINUES and model.family != "auto":
        yield "retrain.replay", f"{model.family} has no warm start"
    yield from model.idle_settings()


def _of_schedules(recipe: Recipe) -> Idle:
    for title, schedule in (
        ("schedule", recipe.schedule),
        ("predict.schedule", recipe.predict and recipe.predict.schedule),
    ):
        if schedule and schedule.every:
            yield f"{title}.timezone", "it is for cron"
