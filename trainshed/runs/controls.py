"""What a person does by hand, and what that holds up: roll back, promote, and release a file that was set aside."""

from pathlib import Path

from trainshed.data.files import identify
from trainshed.home import Home
from trainshed.runtime.errors import InputError, listing
from trainshed.tracking.registry.model import RegisteredModel, released_by
from trainshed.tracking.registry.versions import (
    add_to_history,
    get_version,
    make_champion,
    read_registered,
    write_notes,
)


def _hold_after(version: int) -> str:
    return f"promotions are on hold since the rollback from version {version}"


def roll_back(name: str, reason: str) -> str:
    with Home.current().lock(f"alias-{name}"):
        registered = read_registered(name)
        live, target = registered.require_champion(), registered.rollback_target()
        if target is None:
            raise InputError(f"no version of {name} was live before version {live}")
        get_version(name, target)
        # The hold comes first, so that no crash leaves a rollback that the next retrain undoes.
        registered.hold = _hold_after(live)
        write_notes(registered, "hold")
        make_champion(registered, target, "rolled back", reason or f"from version {live}, by hand")
        files = _set_withdrawn_rows_aside(registered)
    done = (
        f"{name} is rolled back from version {live} to {target}. Nothing is promoted until `trainshed promote {name}`."
    )
    advice = f" What only version {live} learnt from stays out until `trainshed release {name} FILE`: {listing(files)}."
    return done + advice * bool(files)


def _set_withdrawn_rows_aside(registered: RegisteredModel) -> list[str]:
    """Returns the names of their files."""
    from trainshed.runs.withdrawal import withdrawn_rows  # the alias does not wait for these imports

    notes, now = withdrawn_rows(registered), read_registered(registered.name)
    now.set_aside |= notes
    now.released = sorted(set(now.released).difference(*map(released_by, notes, notes.values())))
    write_notes(now, "set_aside", "released")
    return [Path(note.path).name for note in notes.values()]


def promote_unless_held(registered: RegisteredModel, version: int, reason: str) -> str | None:
    """Returns the hold. Machines share no lock, so one may have rolled the champion back since `standing` was read."""
    if registered.hold:
        return registered.hold
    make_champion(registered.model_copy(), version, "promoted", reason)
    live, target = registered.champion, registered.rollback_target()
    if live and target and read_registered(registered.name).hold == _hold_after(live):
        make_champion(registered, target, "rolled back", f"from version {live}, by hand")
        return _hold_after(live)
    return None


def promote_by_hand(name: str, version: int | None, reason: str) -> str:
    with Home.current().lock(f"alias-{name}"):
        registered = read_registered(name)
        version = registered.require_champion() if version is None else version
        if version != registered.champion:
            get_version(name, version)
            make_champion(registered, version, "promoted", reason or "by hand")
        elif reason or registered.hold:
            add_to_history(registered, version, "kept", reason or "the hold was lifted by hand")
        was_held, registered.hold = registered.hold is not None, None
        registered.set_aside = {
            key: note for key, note in registered.set_aside.items() if version not in note.learnt_by
        }
        write_notes(registered, "set_aside", "hold")
    return f"Version {version} is the champion of {name}." + " The hold is lifted." * was_held


def release_file(name: str, file: str) -> str:
    """The file skips the statistical checks from now on. It still has to parse."""
    registered = read_registered(name)
    follow = Home.current().follow
    notes = {
        key: note
        for key, note in registered.set_aside.items()
        if file in (note.path, Path(note.path).name) or Path(file).absolute() == Path(follow(note.path))
    }
    entries = set[str]().union(*map(released_by, notes, notes.values()))
    if not entries and registered.exists and Path(file).is_file():
        entries = {identify(Path(file).absolute(), "train", Home.current().cache("digests")).digest}
    if not entries:
        names = listing(Path(note.path).name for note in registered.set_aside.values()) or "none"
        raise InputError(f"{file} is not among the files set aside for {name}: {names}")
    registered.released = sorted({*registered.released, *entries})
    registered.set_aside = {
        key: note for key, note in registered.set_aside.items() if key not in notes and key not in entries
    }
    write_notes(registered, "released", "set_aside")
    if (count := len({note.path for note in notes.values()})) > 1:
        return f"The {count} files named {file} are released; the next run of {name} takes them in."
    return f"{file} is released; the next run of {name} takes it in."
