"""The dashboard, in a real browser."""

import random

from tests.support.browser import Browser
from tests.support.caching import CachingEngine, ask
from tests.support.conversations import prose
from tests.support.router import Router, chat

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "the-admin's-töken"


def test_an_operator_logs_in_and_finds_the_field_that_costs_most(start, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "prices").write_text('"*": {input: 1000, output: 0, read: 0}')
    engine = start(CachingEngine(models=[MARKUP]))
    router = Router(engine, admin_token_file=tmp_path / "token", prices=tmp_path / "prices")
    start(router)
    browser = start(Browser())
    system = prose(random.Random(1), 8000)

    def send(top, name):
        body = chat("Hello", system=top + system, model=MARKUP, stream=True)
        assert router.post(body, headers={"x-request-id": name}).status == 200

    browser.open(router.admin)
    browser.wait_for("#login", "--admin-token-file")
    assert not browser.text("main")
    browser.enter("#token", "a guess")
    browser.wait_for("#login", "refused")
    browser.enter("#token", TOKEN)
    browser.wait_for("#state", "1 of 1 workers up")
    assert (browser.text("#hit-rate"), browser.text("#held")) == ("–", "0")

    # The page follows the traffic by itself.
    for top, name in [("9:59", "first"), ("9:59", "again"), ("10:00", MARKUP)]:
        send(top, name)
    browser.wait_for("#places", MARKUP)
    browser.wait_for("#requests", "prompt_changed")
    read = engine.holds(chat("Hello", system="9:59" + system, model=MARKUP))
    assert "messages[0].content" in browser.text("#places")
    assert browser.text("#hit-rate").startswith("33.")
    assert browser.text("#saved") == f"${read / 1000:.2f}"
    assert browser.text("#first-token").endswith("s")
    assert engine.url in browser.text("#workers") and MARKUP in browser.text("#models")
    assert browser.run("document.querySelector('#hit-rate-chart .line').getAttribute('d')")
    assert browser.run("document.images.length") == 0

    browser.run("document.querySelector('#places .link').click()")
    browser.wait_for("#request", '"changed_from": "again"')
    browser.enter("#request-id", "no such id")
    browser.wait_for("#request", "none of the last")

    reported = [(event["method"], event["params"]) for event in browser.events]
    urls = [p["request"]["url"] for name, p in reported if name == "Network.requestWillBeSent"]
    assert all(url.startswith((router.admin, "data:")) and "admin's" not in url for url in urls)
    assert not [p for name, p in reported if name == "Runtime.exceptionThrown"]
    assert {p["entry"]["source"] for name, p in reported if name == "Log.entryAdded"} <= {
        "network",  # the 401s and the 404
        "recommendation",
    }

    # On loopback without a token it opens at once, fits a telephone, and says when it goes stale.
    with Router(engine) as local:
        ask(local, chat("Hello", model=MARKUP))
        browser.open(local.admin, width=380)
        browser.wait_for("#requests", "first_seen")
        assert "--prices" in browser.text("#bill")
        assert browser.run("document.documentElement.scrollWidth <= innerWidth")
    browser.wait_for("#state", "does not answer")


def test_long_names_push_no_figure_out_of_sight(start):
    model = "an-organisation/A-Long-Model-Name-3.3-70B-Instruct-FP8-dynamic"
    router = start(Router(start(CachingEngine(models=[model]))))
    for top in ("9:59", "10:00"):
        ask(router, chat("Hello", system=top + prose(random.Random(1), 8000), model=model))
    browser = start(Browser())
    browser.open(router.admin, width=1100)
    browser.wait_for("#places", model)
    cards = "[...document.querySelectorAll('.card')]"
    assert browser.run(f"{cards}.every((card) => card.scrollWidth <= card.clientWidth)")
    assert browser.run("document.querySelector('#models .name span').title") == model
