import json
import random
from pathlib import Path

import pytest

from gsvm_gpu.errors import OutputError
from gsvm_gpu.io.manifest import MANIFEST, sha256
from gsvm_gpu.io.staging import staged
from tests.small_city import contents


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(out, files, command="run", **options):
    with staged(out, command, files, **options) as fresh:
        put(fresh, files)


def texts(folder):
    found = contents(folder).items()
    return {path.as_posix(): data.decode() for path, data in found if path.name != MANIFEST}


def refused(out, names, match, command="run", **options):
    before = contents(out)
    with pytest.raises(OutputError, match=match), staged(out, command, names, **options):
        pytest.fail("The work began.")
    assert contents(out) == before


def test_earlier_results_go_with_their_sidecars_and_nothing_else_does(tmp_path):
    write(tmp_path, {"a.tif": "old", "runs/1.tif": "old", "edited.tif": "old"})
    mine = {"edited.tif": "mine", "edited.tif.ovr": "mine", "a.qml": "mine", "b.tif": "mine"}
    put(tmp_path, mine | {"a.tif.aux.xml": "old", "a.tif.ovr": "old", "runs/1.tif.ovr": "old"})
    write(tmp_path, {"a.tif": "new"})
    assert texts(tmp_path) == mine | {"a.tif": "new"} and not (tmp_path / "runs").exists()


def test_a_sidecar_of_our_own_moves_in_and_may_be_changed(tmp_path):
    for text in "old", "new":
        with staged(tmp_path, "run", ["a.tif"]) as fresh:
            put(fresh, {"a.tif": text, "a.tif.aux.xml": text})
        assert texts(tmp_path) == {"a.tif": text, "a.tif.aux.xml": text}
        put(tmp_path, {"a.tif.aux.xml": "with statistics"})


def test_what_is_not_ours_to_replace_is_refused_before_the_work(tmp_path):
    write(tmp_path, {"edited": "old", "input": "old", "same": "old"})
    put(tmp_path, {"edited": "new", "mine": "mine", "gone.tif.ovr": "mine", "folder/x": "mine"})
    refused(tmp_path, ["edited"], "edited has changed since")
    refused(tmp_path, ["mine", "folder"], "folder is not recorded.*mine is not recorded")
    refused(tmp_path, ["mine/1.tif"], "mine is not a folder")
    refused(tmp_path, ["gone.tif"], r"gone\.tif\.ovr is not recorded")
    refused(tmp_path, ["input"], "input is an input", inputs=[tmp_path / "folder/../input"])
    refused(tmp_path, ["same"], "same is a result of `gsvm run`", command="sweep")


def test_an_earlier_result_that_is_now_an_input_stays(tmp_path):
    write(tmp_path, {"a": "old", "b": "old"})
    write(tmp_path, {"a": "new"}, inputs=[tmp_path / "b"])
    assert texts(tmp_path) == {"a": "new", "b": "old"}


def test_results_with_no_record_are_set_aside(tmp_path):
    old = {"run.json": '{"gsvm-gpu": "0.2.0"}', "a.tif": "perhaps edited", "a.tif.ovr": "old"}
    put(tmp_path, old | {"notes": "mine"})
    write(tmp_path, new := {"run.json": "new", "a.tif": "new"})
    aside = {f"older-results/{name}": text for name, text in old.items()}
    assert texts(tmp_path) == new | aside | {"notes": "mine"}


@pytest.mark.parametrize("record", ["", "[]", '{"files": {"a": 1}}', "outside"])
def test_a_bad_record_costs_no_file(tmp_path, record):
    put(tmp_path, {"mine": "mine"})
    if record == "outside":
        entry = {"command": "run", "sha256": sha256(tmp_path / "mine")}
        record = json.dumps({"files": {"../mine": entry, str(tmp_path / "mine"): entry}})
    put(tmp_path, {f"out/{MANIFEST}": record})
    write(tmp_path / "out", {"a": "new"})
    assert texts(tmp_path) == {"mine": "mine", "out/a": "new"}


@pytest.mark.parametrize("failing_move", range(5))
def test_a_failure_while_moving_keeps_the_old_and_the_new(tmp_path, monkeypatch, failing_move):
    write(tmp_path, {"a": "old", "b": "old"})
    before, moves, replace = contents(tmp_path), iter(range(99)), Path.replace

    def flaky(source, target):
        if next(moves) == failing_move:
            raise PermissionError("busy")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", flaky)
    new = {"a": "new", "b": "new"}
    with pytest.raises(OutputError, match=r"busy.*kept in .*new-results"):
        write(tmp_path, new)
    assert before.items() <= contents(tmp_path).items() and texts(tmp_path / "new-results") == new
    write(tmp_path, {"a": "other"})
    assert texts(tmp_path / "new-results") == new
    write(tmp_path, new)
    assert texts(tmp_path) == new


def test_a_file_saved_during_the_work_is_kept_and_so_is_the_work(tmp_path):
    with pytest.raises(OutputError, match="kept in"), staged(tmp_path, "run", ["a"]) as fresh:
        put(fresh, {"a": "new"})
        put(tmp_path, {"a": "mine"})
    assert texts(tmp_path) == {"a": "mine", "new-results/a": "new"}


def test_a_killed_commands_scratch_is_cleared_but_not_its_resumable_work(tmp_path):
    left = ".gsvm-staging/new/a", ".gsvm-x1y2z3_4/new/a", ".gsvm-calibration/scratch/a"
    kept = {".gsvm-resume/1.npz": "work", ".gsvm-settings/a": "mine"}
    put(tmp_path, dict.fromkeys(left, "part") | kept)
    write(tmp_path, {"a": "new"})
    assert texts(tmp_path) == kept | {"a": "new"} and len(list(tmp_path.glob(".gsvm-*/"))) == 2


def test_results_are_made_in_a_folder_with_the_usual_permissions(tmp_path):
    (tmp_path / "usual").mkdir()
    with staged(tmp_path, "run") as fresh:
        assert len({each.stat().st_mode for each in (fresh, fresh.parent, tmp_path / "usual")}) == 1


@pytest.mark.parametrize("seed", range(5))
def test_no_order_of_commands_and_edits_loses_a_users_file(tmp_path, seed):
    chance, mine, names = random.Random(seed), {}, ["a", "b", "c", "d", "e/f", "e/g"]
    for turn in range(40):
        name, command = chance.choice(names), chance.choice(["edit", "delete", "run", "sweep"])
        if command == "edit":
            mine[name] = f"mine {turn}"
            put(tmp_path, mine)
        elif command == "delete":
            (tmp_path / name).unlink(missing_ok=True)
            mine.pop(name, None)
        else:
            files, before = dict.fromkeys(chance.sample(names, 2), command), texts(tmp_path)
            others = {name: text for name, text in before.items() if text != command}
            if others.keys() & files.keys():
                refused(tmp_path, files, "must not be lost", command)
            else:
                write(tmp_path, files, command)
                assert texts(tmp_path) == others | files
        assert mine.items() <= texts(tmp_path).items()


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(OutputError, match="out"), staged(tmp_path / "out", "run"):
        pass
    assert (tmp_path / "out").read_text() == "mine"
