"""The real MONAI Label server on loopback, through its own client."""

import os
import shutil
import socket
import sys
from pathlib import Path

import cv2
import nibabel
import nrrd
import numpy as np
import psutil
import pytest
import requests
from PIL import Image

from paan_monai.apps.label.server import serve
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.imaging.masks import read_mask, write_mask
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.settings import find_model
from tests.apps.hosts import dice, label_server, refused, until
from tests.imaging.makers import make_dicom

FRAME, TRUTH = draw_frame(801)
CLEAN = draw_frame(802, polyp=False)[0]
AFFINE = np.array([[0.5, 0, 0, 10], [0, 0.25, 0, -4], [0, 0, 1, 3], [0, 0, 0, 1]])


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return str(path)


def load(path):
    """A mask as (H, W), read without our code."""
    if path.endswith(".png"):
        return np.array(Image.open(path))
    return np.squeeze(nrrd.read(path)[0] if path.endswith(".nrrd") else np.asarray(nibabel.load(path).dataobj)).T


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    for name in ("polyp.png", "case 1/Ünï.v2.TIF", "twice.png", "twice.bmp", "relabelled.png", "._polyp.png"):
        save(folder / name, FRAME)
    save(folder / "clean.png", CLEAN)
    if sys.platform == "linux":
        save(folder / os.fsdecode(b"latin-1 \xe9.png"), CLEAN)
    make_dicom(folder / "dicom.dcm", [FRAME])
    colours = np.ascontiguousarray(FRAME.transpose(1, 0, 2)).view([(name, "u1") for name in "RGB"])
    nibabel.save(nibabel.Nifti1Image(colours, AFFINE), folder / "volume.nii.gz")
    (folder / "broken.png").write_bytes((folder / "polyp.png").read_bytes()[:900])
    return folder


@pytest.fixture(scope="module")
def expected(tiny_model):
    mask = Segmenter(tiny_model)(FRAME).mask
    assert dice(mask, TRUTH) > 0.7
    return mask


@pytest.mark.parametrize("extension", [".png", ".nii", ".nii.gz", ".nrrd"])
@pytest.mark.parametrize("image", ["polyp", "case 1/Ünï.v2", "twice.bmp", "dicom", "volume"])
def test_stored_frames_give_the_segmenters_mask_in_each_format(client, expected, image, extension):
    path, _ = client.infer("paan", image, {"result_extension": extension})
    assert path.endswith(extension)
    np.testing.assert_array_equal(load(path), expected * (255 if extension == ".png" else 1))


def test_a_volumes_mask_keeps_its_geometry_in_either_format(client):
    np.testing.assert_allclose(nibabel.load(client.infer("paan", "volume", {})[0]).affine, AFFINE)
    header = nrrd.read_header(client.infer("paan", "volume", {"result_extension": ".nrrd"})[0])
    assert header["space"] == "left-posterior-superior"
    np.testing.assert_allclose(header["space origin"], [-10, 4, 3])
    np.testing.assert_allclose(header["space directions"], np.diag([-0.5, -0.25, 1]))


def test_uploaded_frames_and_sessions(client, expected, tmp_path):
    upload = save(tmp_path / "upload.png", FRAME)
    session = client.create_session(upload)["session_id"]
    client.upload_image(upload, "uploads/new")
    for image, options in [("", {"file": upload}), ("", {"session_id": session}), ("uploads/new", {})]:
        np.testing.assert_array_equal(load(client.infer("paan", image, {}, **options)[0]) > 0, expected)


def test_ids_are_paths_and_keep_their_extension_only_where_two_would_meet(client):
    ids = client.datastore()["objects"].keys()
    assert {"polyp", "case 1/Ünï.v2", "twice.png", "twice.bmp", "volume"} <= ids
    assert not any(name.startswith((".", "labels", "latin-1")) for name in ids)


def test_a_frame_copied_in_while_it_runs_is_found(client, studies, expected):
    save(studies / "late.png", FRAME)
    np.testing.assert_array_equal(load(client.infer("paan", "late", {})[0]) > 0, expected)


def test_a_frame_without_a_polyp_gives_an_empty_result(client):
    path, findings = client.infer("paan", "clean", {})
    assert load(path).shape == CLEAN.shape[:2]
    assert not load(path).any()
    assert findings["annotations"][0]["annotation"]["elements"] == []


def test_bad_requests_are_told_their_cause(client, studies):
    assert "no frame 'absent'" in refused(client.infer, "paan", "absent", {})
    assert "broken.png: the PNG file is truncated" in refused(client.infer, "paan", "broken", {})
    assert "the uploaded frame: the PNG" in refused(client.infer, "paan", "", {}, file=str(studies / "broken.png"))
    assert "result_extension must be" in refused(client.infer, "paan", "polyp", {"result_extension": ".jpg"})
    assert "no model 'other'" in refused(client.infer, "other", "polyp", {})
    assert "needs 20 labelled frames" in refused(client.train_start, "paan", {})


def test_a_bad_label_or_upload_replaces_nothing(client, studies, tmp_path):
    write_mask(tmp_path / "good.png", TRUTH)
    write_mask(tmp_path / "turned.png", TRUTH.T)
    client.save_label("relabelled", str(tmp_path / "good.png"))
    assert "is 144x176, but its frame is 176x144" in refused(
        client.save_label, "relabelled", str(tmp_path / "turned.png")
    )
    assert "the label for 'relabelled'" in refused(client.save_label, "relabelled", str(studies / "polyp.png"))
    assert "cannot name a file" in refused(client.save_label, "relabelled", str(tmp_path / "good.png"), tag="..")
    other = save(tmp_path / "other.png", CLEAN)
    assert "already has a frame" in refused(client.upload_image, other, "relabelled")
    for name in ("../outside", "labels/final/polyp"):
        assert "cannot name a file" in refused(client.upload_image, other, name)
    np.testing.assert_array_equal(load(str(studies / "relabelled.png")), FRAME)
    np.testing.assert_array_equal(load(client.download_label("relabelled", "final")) > 0, TRUTH)


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".png"])
def test_a_prediction_sent_back_as_a_label_is_read_the_same_way_up(client, studies, expected, extension):
    client.save_label("relabelled", client.infer("paan", "relabelled", {"result_extension": extension})[0])
    (stored,) = (studies / "labels" / "final").glob("relabelled.*")
    assert stored.name == f"relabelled{extension}"
    np.testing.assert_array_equal(read_mask(stored), expected)


def test_deleting_a_linked_frame_leaves_the_original(client, studies, tmp_path):
    (studies / "link.png").symlink_to(save(tmp_path / "original.png", CLEAN))
    requests.delete(f"{client.url}/datastore/image?id=link").raise_for_status()
    assert (tmp_path / "original.png").exists()
    assert "link" not in client.datastore()["objects"]


def test_batch_inference_goes_on_past_a_damaged_frame(client, expected):
    done = requests.post(f"{client.url}/batch/infer/paan?run_sync=true").json()
    assert "truncated" in done["broken"]["error"]
    np.testing.assert_array_equal(load(client.download_label("polyp", "original")) > 0, expected)


def test_the_model_routes_cannot_touch_the_weights(client, tiny_model):
    assert not requests.put(f"{client.url}/model/paan", files={"file": ("model.pt", b"other")}).ok
    assert not requests.delete(f"{client.url}/model/paan").ok
    find_model(tiny_model)  # checks the hash


def test_it_listens_on_loopback_alone(client):
    sockets = psutil.Process(client.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "site.example"},
    ],
)
def test_web_pages_are_not_answered(client, headers):
    address = f"{client.url}/datastore/image?image=polyp"
    assert requests.get(address).content.startswith(b"\x89PNG")
    for response in (requests.get(address, headers=headers), requests.options(address, headers=headers)):
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers


def test_its_own_pages_load_nothing_from_elsewhere(client):
    for path in ("/", "/docs"):
        assert "<title>PAAN labelling" in requests.get(client.url + path).text
    assert requests.get(f"{client.url}/logs/").headers["content-security-policy"].startswith("default-src 'self'")


def test_a_missing_folder_or_a_taken_port_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: no such folder"):
        serve(tmp_path / "absent")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another with --port"):
        serve(tmp_path, port=taken.getsockname()[1])


def other_clinic(seed, polyp=True):
    """A frame as labelled by a clinic that draws a wide margin round each polyp, which the tiny model does not."""
    frame, mask = draw_frame(seed, polyp=polyp)
    return frame, cv2.dilate(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (27, 27))) > 0


def train(client, **options):
    """Train, check that the server goes on answering meanwhile, and give the round's record."""
    client.train_start("paan", options)
    until(lambda: client.train_status()["status"] != "SUBMITTED")
    assert client.infer("paan", "unseen", {})[0]
    assert client.train_status()["status"] == "RUNNING"
    bars = until(lambda: (stats := client.info()["train_stats"]["paan"])["epoch"] and stats)
    assert (bars["status"], bars["total_epochs"]) == ("RUNNING", options["max_epochs"])
    until(lambda: client.train_status()["status"] != "RUNNING")
    assert client.train_status()["status"] == "DONE"
    return client.info()["train_stats"]["paan"]


def test_the_whole_loop_survives_a_restart(tiny_model, tmp_path):
    studies = tmp_path / "studies"
    frames = {f"frame{chr(97 + number)}": other_clinic(700 + number, polyp=number % 4 > 0) for number in range(24)}
    for name, (frame, _) in frames.items():
        save(studies / f"{name}.png", frame)
    unseen, truth = other_clinic(699)
    start = find_model(tiny_model)

    def submit(name, mask):
        client.save_label(name, save(tmp_path / "label.png", mask.astype(np.uint8)))

    def predict():
        path, findings = client.infer("paan", "unseen", {})
        return load(path), findings["weights_sha256"]

    with label_server(studies, tmp_path, "--model", tiny_model) as client:
        doubts = []
        while sample := client.next_sample("uncertainty", {}):
            assert load(client.infer("paan", sample["id"], {})[0]).shape == truth.shape
            submit(sample["id"], frames[sample["id"]][1])
            doubts += [] if sample["near_duplicate"] else [sample["uncertainty"]]
        assert len(doubts) > 12
        assert doubts == sorted(doubts, reverse=True)
        client.upload_image(save(tmp_path / "unseen.png", unseen), "unseen")
        before, weights = predict()
        assert weights == start.settings.weights_sha256

        first = train(client, max_epochs=12, learning_rate=5e-3, batch_size=6)
        (accepted,) = first["rounds"]
        assert accepted["outcome"] == "accepted", accepted
        assert accepted["tuned"]["dice"] > accepted["served"]["dice"]
        assert first["best_metric"] == accepted["tuned"]["dice"]
        assert accepted["trained_on"] + len(accepted["left_out"]) + len(first["hold_out"]) == len(frames)
        after, weights = predict()
        assert weights == find_model(studies / "fine-tuning" / accepted["run"]).settings.weights_sha256
        assert dice(after, truth) > dice(before, truth) + 0.1

        for name in frames.keys() - set(first["hold_out"]):
            submit(name, np.flip(frames[name][1]))  # drawn on frames shown upside down
        second = train(client, max_epochs=4, learning_rate=2e-2, batch_size=6)
        rejected = second["rounds"][1]
        assert rejected["outcome"] == "rejected", rejected
        assert "Worse on the hold-out in Dice" in rejected["reason"]
        assert (second["hold_out"], second["serving"]) == (first["hold_out"], first["serving"])
        assert predict()[1] == weights

    moved = Path(shutil.move(studies, tmp_path / "moved"))
    with label_server(moved, tmp_path) as client:
        info = client.info()
        assert info["datastore"]["completed"] == len(frames)
        assert info["train_stats"]["paan"]["rounds"] == second["rounds"]
        again, same_weights = predict()
        assert same_weights == weights
        np.testing.assert_array_equal(again, after)
        name = first["hold_out"][0]
        np.testing.assert_array_equal(load(client.download_label(name, "final")), frames[name][1])
        client.train_start("paan", {"max_epochs": 1000})
        trainers = until(psutil.Process(client.process.pid).children)
    assert not psutil.wait_procs(trainers, timeout=30)[1], "training outlived its server"
    assert find_model(tiny_model) == start
    assert not list(moved.rglob("checkpoint"))
