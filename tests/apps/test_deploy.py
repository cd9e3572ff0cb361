import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from pydicom import uid

from paan_monai.apps.deploy.selection import reserve_report, select_endoscopy, write_report
from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.settings import find_model
from tests.apps.hosts import ROOT, dice, environment_of, read_seg, run_deploy, until
from tests.imaging.makers import PATIENT, cut, make_dicom

STILL = draw_frame(901)
CLIP = [draw_frame(902), draw_frame(903, polyp=False), draw_frame(904)]


def make_ct(path, **tags):
    tags |= {"Modality": "CT", "SOPClassUID": uid.CTImageStorage, "SeriesDescription": "Chest", "SeriesNumber": 7}
    return make_dicom(path, [np.full((48, 48), 900, np.uint16)], **tags)


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    (folder / "stills").mkdir(parents=True)
    make_dicom(folder / "stills" / "IM0001", [STILL[0]])
    make_dicom(folder / "clip.dcm", [frame for frame, _ in CLIP], FrameTime=40)
    series = uid.generate_uid()
    for name in ("ct1.dcm", "ct2.dcm"):
        make_ct(folder / name, SeriesInstanceUID=series)
    return folder


def test_selection_goes_by_headers_and_accounts_for_every_file(study):
    frame = [STILL[0]]
    make_dicom(study / "captured.ima", frame, SOPClassUID=uid.SecondaryCaptureImageStorage)
    make_dicom(study / "1.2.840.5", frame, Modality="OT")
    make_dicom(study / "photo.dcm", frame, Modality="XC", SOPClassUID=uid.VLPhotographicImageStorage)
    make_dicom(study / "report.dcm", frame, SOPClassUID=uid.EncapsulatedPDFStorage)
    (study / "README").write_text("Exported by the archive")
    (study / "DICOMDIR").write_bytes(b"index")
    write_picture(study / "picture.png", frame[0])
    (study / "misnamed.dcm").write_bytes((study / "picture.png").read_bytes())
    (study / "IM0002").touch()
    (study / "header.dcm").write_bytes((study / "clip.dcm").read_bytes()[:200])

    selection = select_endoscopy(study)

    names = {name.as_posix() for name in selection.endoscopy.values()}
    assert names == {"stills/IM0001", "clip", "captured", "1.2.840.5"}
    assert [series.files for series in selection.passed_over] == [["ct1.dcm", "ct2.dcm"], ["photo.dcm"], ["report.dcm"]]
    assert str(selection.passed_over[0]) == "series 7 'Chest' (CT): ct1.dcm and 1 more"
    assert selection.not_dicom == ["picture.png", "README"]
    assert selection.unread == {"hidden and system files or folders": 1}
    failed = [failure.split(":")[0] for failure in selection.failures]
    assert failed == [str(study / name) for name in ("header.dcm", "IM0002", "misnamed.dcm")]


@pytest.mark.parametrize("command", [["deploy", ".", "-o", "out"], ["label", "--studies", "."]])
def test_a_missing_host_names_its_install_command(command, capsys):
    assert main(command) == 1
    assert f"scripts/install-{command[0]}" in capsys.readouterr().err


def test_stills_and_clips_become_segs_and_findings_despite_a_damaged_file(study, tiny_model, tmp_path):
    cut(make_dicom(study / "broken.dcm", [STILL[0]]))
    out = tmp_path / "out"

    done = run_deploy(tmp_path, study, "-o", out, "--model", tiny_model)

    assert done.returncode == 1, done.stderr
    assert "broken.dcm" in done.stderr
    assert "Traceback" not in done.stderr
    assert "series 7 'Chest' (CT): ct1.dcm and 1 more" in done.stdout
    assert json.loads((out / "passed_over.json").read_text())["series"][0]["files"] == ["ct1.dcm", "ct2.dcm"]
    segs = {path.relative_to(out / "seg").as_posix() for path in (out / "seg").rglob("*.dcm")}
    assert segs == {"clip.dcm", "stills/IM0001.dcm"}

    segmenter = Segmenter(tiny_model)
    (still,) = read_seg(out / "seg" / "stills" / "IM0001.dcm", study / "stills" / "IM0001")
    clip = read_seg(out / "seg" / "clip.dcm", study / "clip.dcm")
    for mask, (frame, truth) in [(still, STILL), (clip[0], CLIP[0]), (clip[2], CLIP[2])]:
        assert dice(mask, segmenter(frame).mask) >= 0.99
        assert dice(mask, truth) > 0.7
    assert not clip[1].any()

    findings = {entry["name"]: entry for entry in json.loads((out / "findings.json").read_text())["files"]}
    assert [sum(polyp["area"] for polyp in frame["polyps"]) for frame in findings["clip"]["frames"]] == [
        mask.sum() for mask in clip
    ]
    assert findings["broken"]["error"]
    texts = [done.stdout, done.stderr, *(path.read_text() for path in out.glob("*.*") if path.is_file())]
    assert not any(PATIENT.split("^")[0] in text for text in texts)


def test_a_second_study_is_added_and_an_edited_list_is_not_replaced(study, tiny_model, tmp_path):
    (second := tmp_path / "second").mkdir()
    make_dicom(second / "more.dcm", [STILL[0]])
    make_ct(second / "ct3.dcm")
    out = tmp_path / "out"
    for folder in (study, second, study):
        done = run_deploy(tmp_path, folder, "-o", out, "--model", tiny_model)
        assert done.returncode == 0, done.stderr
    assert "done before: 2" in done.stdout and len(list((out / "seg").rglob("*.dcm"))) == 3
    series = json.loads((out / "passed_over.json").read_text())["series"]
    assert sorted(each["files"] for each in series) == [["ct1.dcm", "ct2.dcm"], ["ct3.dcm"]]

    (out / "passed_over.json").write_text("mine")
    done = run_deploy(tmp_path, study, "-o", out, "--model", tiny_model, "--overwrite")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "passed_over.json: lies where" in done.stderr and (out / "passed_over.json").read_text() == "mine"


def test_the_list_that_the_last_release_left_out_of_its_ledger_is_added_to(study, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "predict" / "written-by-0.2.1.zip", tmp_path)
    path = tmp_path / "out" / "passed_over.json"
    path.write_text(json.dumps({"format_version": 1, "series": [], "not_dicom": ["README"], "damaged": []}))
    write_report(reserve_report(path.parent), study, select_endoscopy(study))
    content = json.loads(path.read_text())
    assert (content["not_dicom"], len(content["series"])) == (["README"], 1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_keeps_what_is_finished(study, tiny_model, tmp_path, stop):
    for number in range(40):
        (study / f"long{number}.dcm").symlink_to(tmp_path / "long.dcm")
    make_dicom(tmp_path / "long.dcm", [STILL[0]] * 300, FrameTime=40)
    out = tmp_path / "out"
    command = [environment_of("deploy") / "bin" / "paan", "deploy", study, "-o", out, "--model", tiny_model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: (out / "seg" / "long0.dcm").exists() or process.poll() is not None)
        process.send_signal(stop)
        errors = process.stderr.read()
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    findings = json.loads((out / "findings.json").read_text())
    assert not findings["complete"]
    assert findings["files"][0]["error"] is None
    assert "not processed" in findings["files"][-1]["error"]


def test_the_staged_package_runs_as_the_container_would_run_it(study, tiny_model, tmp_path, monkeypatch):
    environment_of("deploy")
    stage, out = tmp_path / "stage", tmp_path / "out"
    subprocess.run([sys.executable, ROOT / "scripts" / "stage_deploy.py", stage], check=True)
    (packaged := tmp_path / "models" / "clinic").mkdir(parents=True)
    for name, path in {"INPUT": study, "OUTPUT": out, "MODEL": packaged.parent}.items():
        monkeypatch.setenv(f"HOLOSCAN_{name}_PATH", str(path))
    model = find_model(tiny_model)
    shutil.copy(model.weights, packaged / "tuned.pt")
    refused = run_deploy(tmp_path, program=("python", stage))
    assert refused.returncode == 1 and "holds 0 models" in refused.stderr
    shutil.copy(model.weights.with_suffix(".json"), packaged / "tuned.json")

    done = run_deploy(tmp_path, program=("python", stage))

    assert done.returncode == 0, done.stderr
    assert json.loads((out / "findings.json").read_text())["model"]["weights_sha256"] == model.settings.weights_sha256
    assert dice(read_seg(out / "seg" / "clip.dcm", study / "clip.dcm")[0], CLIP[0][1]) > 0.7
    assert (stage / "paan_monai" / "bundle" / "models" / "model.pt").is_file()
    read = "import pathlib, sys, holoscan_cli.packager.config_reader as c; c.ApplicationConfiguration().read(pathlib.Path(sys.argv[1]))"  # noqa: E501
    checked = run_deploy(tmp_path, "-c", read, stage / "app.yaml", program=("python",))
    assert checked.returncode == 0, checked.stderr
