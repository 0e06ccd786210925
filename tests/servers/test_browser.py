"""Set TRAINSHED_SCREENSHOTS to a folder to keep what the browser saw."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.project import until

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        yield page
        browser.close()


def keep(page, name):
    if folder := os.environ.get("TRAINSHED_SCREENSHOTS"):
        page.wait_for_timeout(2_000)
        page.screenshot(path=Path(folder) / f"{name}.png")


def test_a_run_started_in_prefects_ui_shows_up_in_mlflows(site, page):
    site.name = "shop-sales"
    site.write_recipe("dlrm")
    with site.up() as addresses:
        page.goto(f"{addresses.prefect}/deployments/deployment/{site.deployment('train')['id']}/run")
        page.get_by_role("button", name="Add item").click()
        page.get_by_role("tabpanel", name="Form").get_by_role("textbox").last.fill("train.epochs=7")
        expect(page.get_by_role("button", name="Submit")).to_be_in_viewport()
        page.wait_for_timeout(1_000)  # the form takes its values up after a pause
        keep(page, "prefect-form")
        page.get_by_role("button", name="Submit").click()
        (flow_run,) = until(lambda: page.wait_for_timeout(100) or site.flow_runs())
        page.goto(f"{addresses.prefect}/runs/flow-run/{flow_run['id']}")
        assert site.ending(flow_run["id"]) == "Promoted"
        page.reload()
        expect(page.get_by_text("Promoted", exact=True).first).to_be_visible()
        keep(page, "prefect-run")

        (report,) = site.prefect("/artifacts/filter", {})
        page.goto(f"{addresses.prefect}/artifacts/artifact/{report['id']}")
        expect(page.get_by_role("heading", name="Version 1: promoted")).to_be_visible()
        keep(page, "prefect-report")
        page.goto(page.get_by_role("link", name="MLflow run").get_attribute("href"))
        expect(page.get_by_role("row", name=re.compile(r"train\.epochs\s*7"))).to_be_attached()
        expect(page.get_by_role("link", name="Prefect run")).to_have_attribute("href", re.compile(flow_run["id"]))
        if (assistant := page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]')).count():
            assistant.click()

        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_placeholder("Search metric charts").fill("^(train_loss|valid_logloss|valid_auc)")
        for curve in ("train_loss", "valid_auc"):
            expect(page.get_by_role("heading", name=curve, exact=True)).to_be_visible()
        expect(page.locator(".js-plotly-plot .js-line").first).to_be_attached()
        keep(page, "mlflow-curves")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("checkpoints", exact=True).first.click()
        expect(page.get_by_text(re.compile(r"^step-\d+$")).first).to_be_visible()
        page.goto(f"{addresses.mlflow}/#/models/{site.name}")
        expect(page.get_by_role("row", name=re.compile("Version 1.*champion"))).to_be_visible()
        keep(page, "mlflow-model")
