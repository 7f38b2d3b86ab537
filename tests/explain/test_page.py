"""The graph page, driven with a mouse and a keyboard in headless Chromium."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from hlo2graph import readers
from hlo2graph.explain import drawing
from tests.browser import browser as browser


class Page:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(script, selector)

    def boxes(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.getBBox())"
        return self.browser.execute_script(script, selector)

    def node(self, title, part):
        path = f'//*[@data-path][*[@class="title"][text()="{title}"]]'
        return self.browser.find_element(By.XPATH, path).find_element(By.CSS_SELECTOR, part)

    def mouse(self):
        return webdriver.ActionChains(self.browser, duration=0)

    def click(self, title, part=".title"):
        self.mouse().click(self.node(title, part)).perform()


@pytest.fixture
def show(browser, tmp_path):
    def show(module):
        drawing.draw(module, tmp_path / "graph.html")
        browser.get((tmp_path / "graph.html").as_uri())
        return Page(browser)

    yield show
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_scopes_and_computations_fold(show, network):
    page = show(network(2))
    page["#fold"].click()
    assert "dense" not in page.texts(".title")
    assert "f32[4,8]" in page.texts(".edge text")
    page.click("layer_1", ".toggle")
    page.mouse().double_click(page.node("dense", ".title")).perform()
    assert "dot" in page.texts(".title")
    page["#fit"].click()
    page.click("layer_1", ".toggle")
    assert not {"dense", "dot"} & set(page.texts(".title"))
    page["#fit"].click()
    page.click("while", ".toggle")
    assert "compare LT" in page.texts(".title")


def test_a_click_shows_attributes_and_source(show, network):
    page = show(network(1))
    page.click("dot")
    details = page["#details"].text
    for words in ("lhs_contracting [1]", "conftest.py:", "layer_0/dense/dot_general", "f32[4,8]"):
        assert words in details
    page["#details .link"].click()
    assert page.texts(".node.selected .title") == ["input"]


def test_unfolded_boxes_do_not_overlap(show, network):
    page = show(network(3))
    for _ in range(4):
        page["#unfold"].click()
    assert "cosine" in page.texts(".title")
    for a, b in itertools.combinations(page.boxes(".node:not(.open) > rect"), 2):
        axes = [("x", "width"), ("y", "height")]
        assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in axes)


def test_dragging_moves_and_scrolling_with_ctrl_zooms(show, network):
    page = show(network(1))
    before = page.node("dot", "rect").rect
    page.mouse().drag_and_drop_by_offset(page.node("dot", "rect"), 50, 20).perform()
    assert page.node("dot", "rect").rect["x"] == pytest.approx(before["x"] + 50, abs=1)
    assert not page.texts(".selected")
    origin = ScrollOrigin.from_element(page["#canvas"])
    page.mouse().key_down(Keys.CONTROL).scroll_from_origin(origin, 0, -100).perform()
    page.mouse().key_up(Keys.CONTROL).perform()
    assert page.node("dot", "rect").rect["width"] > 1.1 * before["width"]


def test_search_finds_one_of_5000_instructions(show, network):
    module = network(720)
    assert len(module.entry.instructions) > 5000
    page = show(module)
    assert len(page.texts(".node")) < 100
    page.mouse().send_keys("/").send_keys("layer_555/ tanh", Keys.ENTER).perform()
    assert page["#results"].text.startswith("1 of 1")
    assert "layer_555/gate/tanh" in page["#details"].text
    found, canvas = page[".node.selected"].rect, page["#canvas"].rect
    assert 0 < found["x"] - canvas["x"] < canvas["width"]
    assert 0 < found["y"] - canvas["y"] < canvas["height"]
    assert len(page.texts(".node")) < 200


def test_names_stay_text(show, hostile):
    module, _ = hostile
    page = show(module)
    page["#search"].send_keys("custom-call", Keys.ENTER)
    assert "</script><img src=x onerror=alert(1)>" in page["#details"].text
    assert not page.texts("img")


IN_SIGHT = """
const room = document.getElementById("canvas").getBoundingClientRect();
return [...document.querySelectorAll(arguments[0])].map((e) => e.getBoundingClientRect())
  .filter((r) => r.left >= room.left && r.right <= room.right)
  .filter((r) => r.top >= room.top && r.bottom <= room.bottom)
  .map((r) => r.height)"""
GPU_CALL = b"""HloModule m
ENTRY main {
  x = f32[1,8,8,1] parameter(0)
  k = f32[3,3,1,1] parameter(1)
  c = f32[1,3,3,1] custom-call(x, k), custom_call_target="__cudnn$convForward",
      window={size=3x3 stride=2x2}, dim_labels=b01f_01io->b01f
  ROOT y = f32[1,3,3,1] tanh(c)
}"""


@pytest.fixture(scope="module")
def wide_loop():
    """A loop that carries so many values that its body is several screens wide."""

    def step(_, xs):
        return [jnp.tanh(x @ y) + jnp.cos(x) for x, y in zip(xs, xs[1:] + xs[:1], strict=True)]

    xs = [np.zeros((4, 4), np.float32)] * 40
    lowered = jax.jit(
        lambda xs: jax.lax.while_loop(lambda xs: xs[0].sum() < 9, lambda xs: step(0, xs), xs)[0]
    ).lower(xs)
    return readers.load(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())


def in_sight(page, selector=".node:not(.open) > .title"):
    """The heights, in pixels, of what is on the screen."""
    return page.browser.execute_script(IN_SIGHT, selector)


def find(page, words):
    page["#search"].clear()
    page["#search"].send_keys(words, Keys.ENTER)


def test_an_obstacle_leads_to_its_instruction(show):
    page = show(readers.load(GPU_CALL))
    assert page["#verdict"].text == "Does not convert: 1 obstacle"
    assert page.texts(".blocked .title") == ["__cudnn$convForward"]
    page["#details .link"].click()
    assert "before optimization" in page["#details"].text
    assert "window [size=3 stride=2, size=3 stride=2]" in page["#details"].text
    assert "\\x" not in page["#details"].text


def test_the_heaviest_instructions_are_listed_and_coloured(show, network):
    page = show(network(1))
    assert page["#verdict"].text == "Converts"
    page["#details .link"].click()
    assert page.texts(".node.selected .title") == ["dot"]
    colours = [page.node(title, ".cost").get_attribute("stroke") for title in ("dot", "while")]
    heavy, light = (float(colour[4:].split()[0]) for colour in colours)
    assert heavy < light  # the hue of red is 0


def test_unfolding_stays_readable_and_near_the_selection(show, wide_loop):
    page = show(wide_loop)
    find(page, "while")
    page.click("while", ".toggle")
    assert len(in_sight(page)) >= 5
    find(page, "cosine")
    for _ in range(3):
        page["#unfold"].click()
        assert min(in_sight(page)) >= 7
        assert len(in_sight(page, ".node.selected > .title")) == 1
    assert page.texts(".node.selected .title") == ["cosine"]


def test_a_loops_body_is_a_link_and_back_and_reload_keep_the_place(show, network):
    page = show(network(2))
    find(page, "while")
    at = page[".node.selected"].rect
    assert [text.split()[0] for text in page.texts("#details .link")[:2]] == ["body", "condition"]
    page["#details .link"].click()
    inside = page.texts(".title")
    assert "while" not in inside
    page.browser.refresh()
    assert page.texts(".title") == inside
    page.browser.back()
    assert (page.texts(".node.selected .title"), page[".node.selected"].rect) == (["while"], at)
    page.browser.forward()
    page["#caller"].click()
    assert page.texts(".node.selected .title") == ["while"]


def test_the_panel_follows_a_switch_of_computation(show, network):
    page = show(network(1))
    page.click("dot")
    Select(page["#computation"]).select_by_index(1)
    assert "lhs_contracting" not in page["#details"].text
    assert "called from" in page["#details"].text.lower()


def test_search_counts_and_finds_attributes_and_computations(show, network):
    module = network(5)
    page = show(module)
    find(page, "lhs_contracting")
    page["#search"].send_keys(Keys.ENTER, Keys.ENTER)
    assert page["#results"].text.startswith("3 of 5")
    find(page, name := module.computations[0].name)
    results = page.browser.find_elements(By.CSS_SELECTOR, "#results .link")
    next(link for link in results if link.text.startswith(f"{name} computation")).click()
    assert Select(page["#computation"]).first_selected_option.text == name


def test_a_pinch_zooms(show, network):
    page = show(network(1))
    before = page.node("dot", "rect").rect["width"]
    for kind, apart in (("touchStart", 50), ("touchMove", 75), ("touchMove", 100), ("touchEnd", 0)):
        points = [{"x": 400 + side * apart, "y": 400, "id": side + 1} for side in (-1, 1) if apart]
        page.browser.execute_cdp_cmd(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points}
        )
    assert page.node("dot", "rect").rect["width"] == pytest.approx(2 * before, rel=0.05)
