"""The graph page, driven with a mouse and a keyboard in headless Chromium."""

import itertools

import pytest
from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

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
    assert page["#results"].text.startswith("1 found")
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
