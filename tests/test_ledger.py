import shutil

import pytest

from paan_monai.errors import InputError
from paan_monai.files import write_text
from paan_monai.ledger import Results

PATTERNS = ["maps/**/*.png", "scores.json"]


def write(root, files, **options):
    with Results(root, PATTERNS, **options).writing() as drafts:
        for name, text in files.items():
            write_text(drafts / name, text)


def held(root):
    paths = (path for path in root.rglob("*") if path.is_file() and ".paan" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_text() for path in paths}


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", {"scores.json": "first", "maps/set/a.png": "first"})
    return tmp_path / "out"


def test_our_own_files_are_replaced_only_on_request_and_the_users_stay(out):
    with pytest.raises(InputError, match=r"(?s)scores.json: is an earlier result.*--overwrite"):
        Results(out, PATTERNS)
    (out / "maps" / "notes.txt").write_text("mine")
    write(out, {"scores.json": "second"}, overwrite=True)
    assert held(out) == {"scores.json": "second", "maps/notes.txt": "mine"}
    assert not (out / "maps" / "set").exists()


@pytest.mark.parametrize("name", ["scores.json", "maps/set/a.png", "maps/set/b.png"])
@pytest.mark.parametrize("during", [False, True])
def test_a_file_that_the_user_made_or_edited_is_never_replaced(out, name, during):
    expected = held(out) | {name: "mine!"}
    if not during:
        (out / name).write_text("mine!")
    with pytest.raises(InputError, match=f"{name}: lies where"), Results(out, PATTERNS, overwrite=True).writing():
        assert during
        (out / name).write_text("mine!")
    assert held(out) == expected


def test_work_that_fails_leaves_the_earlier_results(out):
    before = held(out)
    with pytest.raises(KeyboardInterrupt), Results(out, PATTERNS, overwrite=True).writing() as drafts:
        write_text(drafts / "scores.json", "second")
        raise KeyboardInterrupt
    assert held(out) == before


def test_a_copied_folder_with_a_ledger_cut_short_is_still_known(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)
    with (copy / ".paan" / "ledger.jsonl").open("a") as stream:
        stream.write('\n{"format_ver')
    for text in ("second", "third"):
        write(copy, {"scores.json": text}, overwrite=True)
    assert held(copy) == {"scores.json": "third"}


def test_a_later_releases_ledger_is_refused(out):
    (out / ".paan" / "ledger.jsonl").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="later release"):
        Results(out, PATTERNS, overwrite=True)


def test_other_files_can_be_written_in_a_folder_meanwhile_but_not_the_same(out):
    with Results.file(out / "[a].json").writing() as first, Results.file(out / "*.json").writing() as second:
        write_text(first / "[a].json", "a")
        write_text(second / "*.json", "b")
        with pytest.raises(InputError, match="another run"), Results.file(out / "[a].json").writing():
            pass
    assert held(out).items() >= {"[a].json": "a", "*.json": "b", "scores.json": "first"}.items()
