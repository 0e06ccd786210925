"""Secrets for remote sources: the environment's, and over those a Prefect block's. They stay in this process."""

import json
import os
from contextlib import suppress

from trainshed.data.remote.mirrors import Secrets
from trainshed.runtime.errors import InputError


def read_secrets(block: str | None) -> Secrets:
    if block is None:
        return os.environ
    from prefect.blocks.system import Secret

    try:
        held = Secret.load(block, _sync=True).get()  # type: ignore[call-arg,union-attr]
    except ValueError:
        raise InputError(f"data.credentials: Prefect has no Secret block named {block!r}") from None
    with suppress(ValueError, TypeError):
        held = json.loads(held)
    if not isinstance(held, dict):
        raise InputError(f'data.credentials: the block {block!r} should hold an object, such as {{"PGPASSWORD": "…"}}')
    return {**os.environ, **{name: str(value) for name, value in held.items()}}
