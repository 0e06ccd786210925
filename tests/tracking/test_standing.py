import pytest

from trainshed.tracking.registry.model import RegisteredModel, Serving


def registered(champion, *versions):
    """A negative version stands for a rollback to it."""
    history = [
        Serving(version=abs(v), since=0, action="promoted" if v > 0 else "rolled back", reason="") for v in versions
    ]
    return RegisteredModel(name="m", champion=champion, history=history)


@pytest.mark.parametrize(
    ("champion", "history", "target"),
    [
        (3, [3], None),
        (7, [3, 7], 3),
        (3, [1, 3, 7, -3], 1),
        (9, [3, 7, -3, 9], 3),
        (3, [3, 7, 3], 7),
        (5, [3, 7], 7),  # the alias was moved in MLflow's UI
        (7, [3, 7, 9], 3),  # a crash came between the entry and the alias
        (7, [1, 3, 7, -3], 3),
    ],
)
def test_a_rollback_goes_to_what_was_live_before(champion, history, target):
    assert registered(champion, *history).rollback_target() == target
