import shutil

from tests.support import saved
from trainshed.user_files import LEDGER, copy_into, replacing


def write(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_only_what_trainshed_did_not_write_is_kept_also_after_a_move(tmp_path):
    saved(tmp_path, "theirs", "a/model")
    write(tmp_path / "a/model", "first")
    shutil.move(tmp_path / "a", tmp_path / "b")
    write(tmp_path / "b/model", "second")
    saved(tmp_path, "edited", "b/model")
    write(tmp_path / "b/model", "third")
    assert contents(tmp_path / "b") == {
        "model": "third",
        "before-trainshed/model": "theirs",
        "before-trainshed-2/model": "edited",
    }


def test_a_folder_is_kept_once_the_user_has_added_to_it(tmp_path):
    for version in "123":
        saved(tmp_path, version, "new/0/weights")
        copy_into(tmp_path / "new", tmp_path / "out")
        if version == "2":
            saved(tmp_path, "good one", "out/0/notes")
    assert contents(tmp_path / "out") == {
        "0/weights": "3",
        "before-trainshed/0/weights": "2",
        "before-trainshed/0/notes": "good one",
    }
