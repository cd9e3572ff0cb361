"""The annotation page in a real browser, against the real server. Masks are read off the screen."""

import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from paan_monai.data.synthetic import SHAPE, draw_frame
from tests.apps.hosts import label_server
from tests.imaging.makers import make_video

ODD_NAME = "<img src=x onerror=alert(1)> & 50% #1"
PATIENCE = 600_000  # milliseconds
# Where the frame lies on screen, by the picture's opaque pixels, and whether each pixel's centre is tinted.
READ_SCREEN = """([rows, columns]) => {
    const [picture, mask] = ["picture", "mask"].map((id) => document.getElementById(id));
    const { width, height } = picture, { x, y } = picture.getBoundingClientRect();
    const pixels = (canvas, ...part) => canvas.getContext("2d").getImageData(...part).data;
    const extent = (line) => {
        const alpha = line.filter((_, i) => i % 4 === 3), length = alpha.reduce((sum, each) => sum + each / 255, 0);
        return [(alpha.length - length) / 2, length];
    };
    const [left, across] = extent(pixels(picture, 0, height >> 1, width, 1));
    const [top, down] = extent(pixels(picture, width >> 1, 0, 1, height)), tint = pixels(mask, 0, 0, width, height);
    const at = (start, length, count, index) => Math.floor(start + ((index + 0.5) * length) / count);
    const marks = Array.from({ length: rows * columns }, (_, i) => {
        const row = at(top, down, rows, Math.floor(i / columns)), column = at(left, across, columns, i % columns);
        return +(tint[4 * (row * width + column) + 3] > 16);
    });
    return { left: x + left, top: y + top, scale: down / rows, marks: marks.join("") };
}"""


class Annotator:
    def __init__(self, page):
        self.page = page

    def settled(self):
        expect(self.page.locator("body")).to_have_attribute("aria-busy", "false", timeout=PATIENCE)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settled()

    def text(self, name):
        return self.page.locator(f"#{name}").inner_text()

    def wait_for(self, name, text):
        expect(self.page.locator(f"#{name}")).to_contain_text(text, timeout=PATIENCE)

    def mask(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")
        self.screen = self.page.evaluate(READ_SCREEN, SHAPE)
        return np.frombuffer(self.screen["marks"].encode(), np.uint8).reshape(SHAPE) == ord("1")

    def point_at(self, x, y):
        left, top, scale = map(self.screen.get, ("left", "top", "scale"))
        self.page.mouse.move(left + (x + 0.5) * scale, top + (y + 0.5) * scale)

    def drag(self, *points, button="left"):
        """Through pixels of the fitted frame. One point is a click."""
        self.point_at(*points[0])
        self.page.mouse.down(button=button)
        for point in points[1:]:
            self.point_at(*point)
        self.page.mouse.up(button=button)
        self.settled()


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(PATIENCE)
        yield page


def try_every_tool(user):
    """On a frame with a polyp, which is left as it was proposed."""
    proposal = user.mask()
    rows, columns = np.nonzero(proposal)
    x, y = int(columns.mean()), int(rows.mean())
    user.drag((x, y), button="right")
    assert not user.mask()[y, x]
    user.press("c")
    assert not user.mask().any()
    user.press("b")
    user.drag((columns.max(), rows.max()), (columns.min(), rows.min()))
    boxed = user.mask()
    assert 0 < boxed.sum() == boxed[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1].sum()
    y, x = np.argwhere(boxed)[boxed.sum() // 2].tolist()
    user.press("e", "]")
    user.drag((x - 9, y), (x + 9, y))
    erased = user.mask()
    assert not erased[y - 3 : y + 4, x - 9 : x + 10].any() and (erased <= boxed).all()
    user.press("z")
    assert (user.mask() == boxed).all()
    user.press("y")
    assert (user.mask() == erased).all()

    user.press("c", "p")
    user.drag((x, y))
    dot = user.mask()
    user.press("z", "+", "+")  # around the pointer
    user.page.mouse.down(), user.page.mouse.up()
    user.press("f")
    finer = user.mask()
    assert finer[y, x] and (finer <= dot).all() and 3 * finer.sum() < dot.sum()
    user.press("d")
    assert (user.mask() == proposal).all()


def test_a_person_labels_twenty_frames_trains_and_finds_everything_after_a_restart(page, tiny_model, tmp_path):
    studies, truths = tmp_path / "studies", {}
    studies.mkdir()
    for number in range(22):
        name = ODD_NAME if number == 1 else f"frame {chr(97 + number)}"
        frame, truths[name] = draw_frame(700 + number, polyp=number % 5 > 0)
        Image.fromarray(frame).save(studies / f"{name}.{'tif' if number % 2 else 'png'}")
    frame, truths["clip.mp4.frames/000000"] = draw_frame(699)
    make_video(studies / "clip.mp4", [frame])
    user, accepted, asked, faults, dialogs = Annotator(page), {}, [], [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.dismiss()))

    with label_server(studies, tmp_path, "--model", tiny_model) as client:
        page.goto(client.url)
        user.wait_for("count", "0 of 23")
        user.settled()
        assert page.locator("#train").is_disabled()
        while not (truths[user.text("name")].any() and user.mask().any()):
            user.press("ArrowRight")
        try_every_tool(user)
        while len(accepted) < 20:
            name = user.text("name")
            user.mask()
            user.press("a")
            user.drag((30, 20 + len(accepted)))
            assert user.mask()[20 + len(accepted), 30]
            user.drag((30, 20 + len(accepted)), button="right")
            user.press("p")
            user.drag((100, 130), (110 + len(accepted), 135))
            accepted[name] = user.mask() & truths[name].any()
            assert user.mask()[130, 100]
            user.press("Enter" if truths[name].any() else "n")
            assert user.text("name") != name

        user.press("ArrowLeft")
        assert user.text("name") == name and (user.mask() == accepted[name]).all()
        user.drag((60, 8), (70, 8))
        accepted[name] = user.mask()
        user.press("Enter")

        page.locator("#epochs").fill("2")
        user.press("t")
        user.wait_for("reason", "Dice went from")
        assert user.text("reason") == client.info()["train_stats"]["paan"]["rounds"][0]["reason"]
        outcome, unfinished = user.text("round"), user.text("name")
        user.mask()
        user.drag((20, 70), (40, 70))
        user.wait_for("state", "kept as a draft")
        draft = user.mask()
        page.reload()
        user.wait_for("state", "kept as a draft")
        assert user.text("name") == unfinished and (user.mask() == draft).all()
        assert not dialogs

    user.press("p")
    user.drag((20, 100), (40, 100))
    draft = user.mask()
    user.press("Enter")
    user.wait_for("error", "The server does not answer")
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    assert dialogs == ["beforeunload"] and (user.mask() == draft).all()

    with label_server(studies, tmp_path, port=client.url.rpartition(":")[2]) as client:
        user.wait_for("state", "kept as a draft")
        page.evaluate("sessionStorage.clear()")
        page.reload()
        user.wait_for("state", "kept as a draft")
        user.settled()
        assert user.text("name") == unfinished and (user.mask() == draft).all()
        assert (user.text("count"), user.text("round")) == ("20 of 23 frames labelled", outcome)
        for name, mask in accepted.items():
            page.get_by_title(name, exact=True).and_(page.locator("button")).click()
            user.settled()
            assert user.text("name") == name and (user.mask() == mask).all()
            stored = Image.open(studies / "labels" / "final" / f"{name}.png")
            np.testing.assert_array_equal(stored, mask * 255)
    assert [path.stem for path in (studies / "labels" / "draft").rglob("*.png")] == [unfinished.rpartition("/")[2]]
    assert not faults and dialogs == ["beforeunload"]
    assert all(url.startswith(client.url) for url in asked)
