import base64
import csv
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from paan_monai.cli.main import main

ODD_MODEL, ODD_FRAME = "=<i>far & $x_1$", "<img src=x onerror=alert(1)> 50%"


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def report_on(*arguments, into):
    return main(["score", *map(str, arguments), "--skip-missing", "--report", str(into)])


@pytest.fixture(scope="module")
def report(tmp_path_factory, write_set):
    """Two models on four polyp frames and a polyp-free one. The second lacks the frame that the first misses."""
    root = tmp_path_factory.mktemp("report")
    data, near, far = root / "Kvasir", root / "near", root / ODD_MODEL
    write_set(["a", "b", ODD_FRAME, "missed", "free"], images=data / "images", masks=data / "masks", maps=near, shift=2)
    write_set(["a", "b", ODD_FRAME], maps=far, shift=10)
    write_set(["missed"], maps=near, shift=30)
    Image.new("L", (160, 96)).save(data / "masks" / "free.png")
    assert report_on(near, far, data, into=root / "report") == 0
    return root / "report"


def test_table_1_sets_measured_rows_beside_published_ones(report):
    rows = {(row["Test set"], row["Model"]): row for row in read_rows(report / "table1.csv")}
    near = rows["Kvasir", "near"]
    assert (near["Protocol"], near["Images"], float(near["Dice"])) == ("fixed", "4", pytest.approx(0.675))
    assert float(near["Dice low"]) < 0.675 < float(near["Dice high"])
    assert (rows["Kvasir", "PAAN"]["Protocol"], rows["Kvasir", "PAAN"]["Dice"]) == ("published", "0.942")
    assert rows["ETIS", ""]["Protocol"] == "not measured"
    assert rows["CVC-300", "PAAN"]["IoU doubtful"] == "yes"
    for name in ("tables.md", "tables.tex", "report.html"):
        text = (report / name).read_text("utf-8")
        assert near["fingerprint"] in text
        assert "also trained on polyp-free frames" in text and "near is scored on 5 frames of Kvasir" in text


def test_differences_are_paired_on_the_frames_that_both_have(report):
    (row,) = read_rows(report / "differences.csv")
    assert (row["Model"], row["Minus"], row["Images"]) == ("near", f"'{ODD_MODEL}", "3")
    assert [float(row[key]) for key in ("Dice", "Dice low", "Dice high")] == pytest.approx([0.4] * 3)


def test_sizes_polyps_false_alarms_and_thresholds(report):
    sizes, polyps, alarms = (read_rows(report / f"{name}.csv")[0] for name in ("sizes", "polyps", "false_alarms"))
    assert (sizes["Images under 1%"], sizes["Images 1 to 5%"]) == ("0", "4")
    assert float(sizes["Dice 1 to 5%"]) == pytest.approx(0.675)
    assert [float(polyps[key]) for key in ("Sensitivity", "Precision", "HD95")] == [3 / 4, 3 / 5, (2 + 2 + 2 + 30) / 4]
    assert (alarms["Polyp-free frames"], alarms["False alarms"]) == ("1", "1")
    curve = [float(row["Dice"]) for row in read_rows(report / "thresholds.csv") if row["Model"] == "near"]
    assert curve == pytest.approx([800 / (400 + 96 * 160), *[0.675] * 255])


def test_pictures_show_the_field_of_view_alone(report):
    encoded = re.findall(r"data:image/jpeg;base64,([^\"]+)", (report / "report.html").read_text("utf-8"))
    pictures = [np.array(Image.open(io.BytesIO(base64.b64decode(text)))) for text in encoded]
    frames = [picture for picture in pictures if picture.ndim == 3]
    assert len(frames) == 5 + 3 + 2  # Each model's worst cases, and the grid's frames.
    assert all(picture.shape[0] == pytest.approx(picture.shape[1], rel=0.05) for picture in pictures)
    assert all(frame[:, :20, 0].mean() > 150 and frame.min(axis=2).max() < 200 for frame in frames)


def test_own_data_has_no_published_rows_and_a_rerun_leaves_nothing_stale(report, tmp_path, write_set):
    shutil.copytree(report, tmp_path / "report")
    write_set("ab", maps=tmp_path / "model", masks=tmp_path / "truth")
    (tmp_path / "model" / "b.png").write_bytes(b"")
    assert (
        report_on(
            tmp_path / "model", tmp_path / "truth", "--protocol", "uacanet", "--overwrite", into=tmp_path / "report"
        )
        == 1
    )
    assert [row["Protocol"] for row in read_rows(tmp_path / "report" / "table1.csv")] == ["uacanet"]
    assert not (tmp_path / "report" / "differences.csv").exists()
    page = (tmp_path / "report" / "report.html").read_text("utf-8")
    assert "1 could not be scored" in page and "b.png" in page and "no frame: the map is shown" in page


def test_a_set_without_polyps_gives_false_alarms_alone(tmp_path, write_set):
    truth = tmp_path / "polyp-free"
    write_set("a", maps=tmp_path / "model", masks=truth)
    Image.new("L", (160, 96)).save(truth / "a.png")
    assert report_on(tmp_path / "model", truth, "--protocol", "pranet", into=tmp_path / "report") == 0
    assert read_rows(tmp_path / "report" / "table1.csv") == []
    assert read_rows(tmp_path / "report" / "false_alarms.csv")[0]["Rate"] == "1.0"


def test_the_page_in_a_browser(report, tmp_path, open_page):
    alone = tmp_path / "report.html"
    page = open_page(shutil.copy(report / "report.html", alone))
    assert page.requested == [alone.as_uri()]
    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) == 1 + 2 * 4 + 8 and min(widths) > 200  # The curve, the grid and the worst cases.
    assert page.locator("#table1 tbody tr").nth(1).inner_text().split("\t")[1] == ODD_MODEL
    assert page.locator("#worst .name").all_inner_texts()[0] == "missed"
    assert ODD_FRAME in page.locator("#worst .name").all_inner_texts()
    assert page.locator("#table1 tr.published").count() == 44
    assert page.locator("#differences td.clear").first.inner_text().startswith("0.400")

    page.get_by_text("2 frames have no prediction").click()
    assert page.get_by_text("Kvasir/missed").is_visible()
    for link in page.locator("nav a").all():
        link.click()
        assert page.locator(":target h2").inner_text() == link.inner_text()
    for width in (1300, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
