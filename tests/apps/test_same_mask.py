"""The exported bundle in Label's stock app, and one real frame through every interface."""

import json
import shutil
import socket
import subprocess
import sys

import numpy as np
from PIL import Image

from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.settings import find_model
from tests.apps.hosts import dice, environment_of, label_client, label_server, read_seg, run_deploy, running, until
from tests.imaging.makers import make_dicom


def test_the_bundle_serves_and_trains_in_labels_stock_app(tiny_model, synthetic_data, tmp_path):
    label = environment_of("label")
    app, studies = tmp_path / "monaibundle", tmp_path / "studies"
    shutil.copytree(label / "monailabel" / "sample-apps" / "monaibundle", app)
    bundle = app / "model" / "paan"
    assert main(["export", "--format", "bundle", "--model", str(tiny_model), "-o", str(bundle)]) == 0
    config = bundle / "configs" / "train.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"finetune": True}))
    shutil.copytree(synthetic_data / "images", studies)
    shutil.copytree(synthetic_data / "masks", studies / "labels" / "final")
    frame = draw_frame(801)[0]
    Image.fromarray(frame).save(studies / "new.png")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [label / "bin" / "python", "-m", "monailabel.main", "start_server", "--app", app, "--studies", studies]
    command += ["--host", "127.0.0.1", "--port", port, "--conf", "models", "paan", "--conf", "zoo_source", "local"]

    with running([*command, "--conf", "sam2", "false"], tmp_path, "Uvicorn running"):
        client = label_client(f"http://127.0.0.1:{port}", tmp_path)
        assert client.info()["models"]["paan"]["labels"] == {"polyp": 1}
        expected = Segmenter(tiny_model)(frame).mask
        for extension in (".png", ".nii.gz", ".nrrd"):
            assert dice(read_mask(client.infer("paan", "new", {"result_extension": extension})[0]), expected) >= 0.99
        client.train_start("paan", {"max_epochs": 1})
        until(lambda: client.train_status()["status"] not in ("SUBMITTED", "RUNNING"))
        assert client.train_status()["status"] == "DONE"

    assert dice(Segmenter(tmp_path / "runs" / "paan")(frame).mask, expected) > 0.7
    find_model(bundle)  # its weights are as they were


def test_a_real_frame_has_one_mask_through_label_deploy_the_bundle_and_the_command(real_data, tmp_path):
    environment_of("label"), environment_of("deploy")
    source = real_data / "polyp" / "TrainDataset" / "images" / "cju13fwthn9mq0835gacxgy01.jpg"
    frame = read_frame(source)
    frames, dicom, bundle = tmp_path / "frames", tmp_path / "dicom", tmp_path / "bundle"
    frames.mkdir(), dicom.mkdir()
    Image.fromarray(frame).save(frames / "frame.png")
    make_dicom(dicom / "frame.dcm", [frame])

    assert main(["predict", str(frames), "-o", str(tmp_path / "predict")]) == 0
    expected = np.array(Image.open(tmp_path / "predict" / "masks" / "frame.png"))
    assert expected.shape[0] != expected.shape[1]
    assert expected.any()
    assert all(dice(expected, np.flip(expected, axes)) < 0.5 for axes in (0, 1, (0, 1)))

    assert main(["export", "--format", "bundle", "-o", str(bundle)]) == 0
    run = [sys.executable, "-m", "monai.bundle", "run", "--config_file", "configs/inference.json"]
    subprocess.run([*run, "--dataset_dir", frames, "--output_dir", tmp_path / "zoo"], cwd=bundle, check=True)
    masks = {"bundle": Image.open(tmp_path / "zoo" / "masks" / "frame.png")}

    done = run_deploy(tmp_path, dicom, "-o", tmp_path / "deploy")
    assert done.returncode == 0, done.stderr
    (masks["deploy"],) = read_seg(tmp_path / "deploy" / "seg" / "frame.dcm", dicom / "frame.dcm")

    with label_server(f"--studies={frames}", tmp_path) as client:
        masks["label"] = Image.open(client.infer("paan", "frame", {})[0])

    scores = {name: dice(mask, expected) for name, mask in masks.items()}
    assert min(scores.values()) >= 0.99, scores
