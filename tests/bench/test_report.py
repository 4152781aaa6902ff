"""The table, the JSON, the page and the single chart tell the same story."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.support.bench import bench, measure, write_trace
from tests.support.standin import DONE, Standin, token

SMALL = ("--workers", 2, "--duration", "40s", "--rule", "warmpath", "--rule", "round-robin")
MARKUP = "<img src=x onerror='a'>&\"<script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.source = path.read_text()
        self.feed(self.source)
        svgs = re.findall("<svg.*?</svg>", self.source, re.DOTALL)
        self.charts = [" ".join(ElementTree.fromstring(svg).itertext()) for svg in svgs]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_a_modelled_report_says_so_everywhere(tmp_path):
    run = ("burst", "--workload", "chat", "--workload", "agents", "--precision", 50, *SMALL)
    figures, text = measure(tmp_path, *run, "--html", tmp_path / "page.html", variant="release")
    page = Page(tmp_path / "page.html")
    assert figures["modelled"] and figures["fleet"]["workers"] == 2
    assert text.startswith("Modelled, not measured")
    assert len(page.charts) == 8
    assert all("Modelled" in chart and "round-robin" in chart for chart in page.charts)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not re.search(r"\b(nan|inf)\b", page.source)
    for workload in figures["workloads"]:
        for row in workload["rows"]:
            mean = f"{row['ttft_mean_s']:.{3 if row['ttft_mean_s'] < 10 else 1}f}"
            assert f"{row['name']} {mean}" in text and mean in page.text
            assert row["points"] and len(row["workers"]) == 2


@pytest.mark.parametrize(
    "chart, title",
    [
        ("ttft", "first token, s"),
        ("timeline", "burst"),
        ("capacity", "only one load was run"),
        ("workers", "Cache hits on each worker"),
    ],
)
def test_one_chart_is_saved_as_an_image(tmp_path, chart, title):
    run = ("burst", "--workload", "chat", "--capacity=false", "--load", 0.3, *SMALL)
    bench(*run, "--svg", tmp_path / "chart.svg", "--chart", chart)
    image = ElementTree.parse(tmp_path / "chart.svg").getroot()
    assert image.tag == "{http://www.w3.org/2000/svg}svg"
    assert title in " ".join(image.itertext())


def test_text_from_users_and_servers_stays_text(start, tmp_path):
    def answer(call):
        if len(standin.calls) == 4:
            return call.reply({"error": {"message": MARKUP}}, 400)
        call.begin()
        call.write(token() + DONE)
        call.end()

    standin = start(Standin(answer, models=(MARKUP,)))
    trace = write_trace(tmp_path / f"{MARKUP}\udcff", (0, [1], 1), (50, [2], 1))
    target = ("--target", f"<script>'={standin.url}")
    figures, _ = measure(tmp_path, "replay", trace, *target, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not {"img", "script"} & set(page.tags)
    assert sum(MARKUP in text for text in page.text) == 3
    assert all("Measured" in chart for chart in page.charts)
    assert figures["workloads"][0]["name"].endswith(f"{MARKUP}?")
