"""The review page, as `predict_files` writes it and Chromium shows it."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.job import predict_files
from paan_monai.predict.outputs import Outputs
from paan_monai.reports.review import Review
from tests.imaging.makers import make_video
from tests.predict.reading import findings

MARKUP = "<img src=x onerror=console.log(1)><!--<script>&amp; #1 50%?"
FORMULA = '=1+1;@A1,"Zoë"'
MODEL = {"confidence_floor": 0.5, "weights_sha256": "0" * 64}
expect.set_options(timeout=30_000)


def clip(path):
    """Events from 0.4 to 0.96 s and from 2.6 to 3.16 s."""
    polyp, clear = draw_frame(0)[0], draw_frame(0, polyp=False)[0]
    return make_video(path, [clear] * 10 + [polyp] * 15 + [clear] * 40 + [polyp] * 15 + [clear] * 10)


def save(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def verdicts(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.verdict)")


def test_the_video_plays_a_card_seeks_and_markup_stays_text(tmp_path, out, segmenter, open_page):
    (broken := tmp_path / "<b>broken.png").write_text("no picture")
    predict_files([clip(tmp_path / f"{MARKUP}.mp4"), broken], out, segmenter)
    page = open_page(out / "index.html")
    video = page.locator("video")
    assert page.inner_text("#title") == MARKUP and page.inner_text("#view") == f"{MARKUP} (2 events)"
    assert page.locator(".card small").all_inner_texts() == ["0:00.4 to 0:00.9", "0:02.6 to 0:03.1"]
    assert "<b>broken.png" in page.text_content("#errors li")

    video.evaluate("video => video.addEventListener('seeking', () => (window.sought ??= []).push(video.currentTime))")
    page.locator(".card .open").nth(1).click()
    expect(video).to_have_js_property("currentTime", 3.161)  # it has played the event, and stopped on its last frame
    assert pytest.approx(2.6, abs=0.01) in page.evaluate("sought")
    assert video.evaluate("video => video.paused && video.played.end(video.played.length - 1) >= 3.15")

    plot = page.locator("#plot").bounding_box()
    page.mouse.click(plot["x"] + plot["width"] / 2, plot["y"] + 10)
    assert video.evaluate("video => video.currentTime") == pytest.approx(1.8, abs=0.02)
    filled = "path => [5, 17, 45, 72].map(x => path.isPointInFill(new DOMPoint(x, 60)))"
    assert page.locator("#plot path").evaluate(filled) == [False, True, False, True]
    for picture in page.locator(".card img").all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)
    folders = {address.removeprefix(f"{out.as_uri()}/").split("/")[0] for address in page.requested}
    assert folders == {"index.html", "overlays", "events"}  # never the input, whose screen may name the patient
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_marks_outlive_the_page_and_go_to_csv_and_back(tmp_path, stills, out, segmenter, open_page):
    (stills / "a.png").rename(stills / f"{FORMULA}.png")
    predict_files([stills], out, segmenter)
    page = open_page(out / "index.html")
    found = [(p["confidence"], file["name"]) for file in findings(out)["files"] for p in file["frames"][0]["polyps"]]
    order = [name for _, name in sorted(found, key=lambda pair: -pair[0])]
    assert page.locator(".card b").all_inner_texts() == [*order, "d"] and len(order) == 3
    page.keyboard.press("t")
    page.keyboard.press("f")
    page.get_by_role("button", name="Missed polyp").click()
    marked = ["true positive", "false positive", "", "missed polyp"]
    assert verdicts(page) == marked and page.inner_text("#unsaved") == "3 not saved"
    with page.expect_event("dialog") as warning:
        page.close(run_before_unload=True)
    assert warning.value.type == "beforeunload"
    warning.value.accept()

    write_picture(tmp_path / "e.png", draw_frame(9, polyp=False)[0])
    predict_files([tmp_path / "e.png"], out, segmenter)
    page = open_page(shutil.move(out, tmp_path / "moved") / "index.html")
    expect(page.locator("#unsaved")).to_have_text("3 not saved")
    assert verdicts(page) == [*marked, ""]
    rows = save(page, tmp_path / "review.csv")
    names = [name.replace("=", "'=").replace(";@", ";'@") for name in (*order, "d")]
    assert [(row["name"], row["verdict"]) for row in rows] == list(zip(names, marked, strict=True))
    assert page.inner_text("#unsaved") == "" and "Zo" not in page.evaluate("JSON.stringify(localStorage)")

    page.evaluate("localStorage.clear()")
    page.reload()
    assert verdicts(page) == [""] * 5
    rows[2]["verdict"] = "perhaps"
    rows.append(rows[0] | {"id": "f" + "0" * 16})
    with (tmp_path / "again.csv").open("w", encoding="cp1252") as stream:  # as a German spreadsheet saves it
        csv.writer(stream, delimiter=";", quoting=csv.QUOTE_ALL).writerows([rows[0], *map(dict.values, rows)])
    page.set_input_files("#file", tmp_path / "again.csv")
    expect(page.locator("#notice")).to_have_text(re.compile(r"Loaded 3 marks.*other findings: 1.*as not .*: 1\."))
    assert verdicts(page) == [*marked, ""]
    page.set_input_files("#file", tmp_path / "moved" / "findings.csv")
    expect(page.locator("#notice")).to_contain_text("Nothing was loaded")
    page.select_option("#filter", "false positive")
    assert page.locator(".card b").all_inner_texts() == [order[1]]


def test_marks_of_replaced_findings_pass_to_no_other_and_are_not_dropped(tmp_path, stills, out, segmenter, open_page):
    predict_files([stills / "a.png"], out, segmenter, Outputs(overlays=False))
    first = open_page(out / "index.html")
    first.keyboard.press("t")
    shutil.copy(stills / "b.png", stills / "a.png")
    predict_files([stills / "a.png"], out, segmenter, Outputs(overlays=False), overwrite=True)
    page = open_page(out / "index.html")
    expect(page.locator("#notice")).to_contain_text("replaced since you made 1 mark")
    assert verdicts(page) == [""] and page.requested == [(out / "index.html").as_uri()]
    assert [(row["name"], row["verdict"]) for row in save(page, tmp_path / "r.csv")] == [
        ("a", ""),
        ("", "true positive"),
    ]
    expect(first.locator("#unsaved")).to_have_text("")  # the other tab has heard of it


def test_a_page_of_the_users_is_left_alone(stills, out, segmenter):
    out.mkdir()
    (out / "index.html").write_text("mine")
    assert predict_files([stills], out, segmenter, overwrite=True).page is None
    assert (out / "index.html").read_text() == "mine" and len(findings(out)["files"]) == 4


def test_a_long_examination_and_many_stills_make_a_light_page(tmp_path, open_page):
    review, confidences = Review(), np.random.default_rng(0).random(15_000).round(6).tolist()
    for frame in range(45_000):
        review.add_frame({"time": frame / 25, "polyps": [{"confidence": 0.9}] * (frame == 22_517)})
    review.add_input({"name": "exam", "file": "exam.mp4", "files": []}, [], None)
    for number, confidence in enumerate(confidences):
        polyp = {"box": [1, 1, 9, 9], "area": 64, "diameter": 11.3, "confidence": confidence, "class": "<b>flat"}
        review.add_frame({"time": None, "field_of_view": [0, 0, 20, 20], "polyps": [polyp]})
        review.add_input({"name": str(number), "file": f"{number}.png", "files": []}, [], None)
    (tmp_path / "index.html").write_text(review.html(MODEL))
    page = open_page(tmp_path / "index.html")
    levels = json.loads(page.evaluate("JSON.stringify(content.clips[0].levels)"))
    assert levels == [0] * 600 + [90] + [0] * 599  # a single frame is not averaged away
    page.select_option("#view", index=1)
    assert page.inner_text("#title") == str(np.argmax(confidences))
    assert page.inner_text("#facts") == "Confidence 1.000, <b>flat, 11 px across"
    page.fill("#page", "313")
    page.press("#page", "Enter")
    assert page.locator(".card b").last.inner_text() == str(np.argmin(confidences))
    assert page.locator("*").count() < 1000
