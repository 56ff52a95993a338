"""The pages in headless Chromium, behind a path prefix as a lab would run them."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.api import Api
from tests.support.logs import DATA, learner_log, load
from tests.support.needs import needs
from tests.support.server import TOKEN, Server

CHROMIUM = shutil.which("chromium")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
pytestmark = needs(CHROMIUM, "chromium on the PATH")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("site"), ROOT_PATH="/lab") as server,
        sync_playwright() as driver,
    ):
        server.browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield server
        server.browser.close()


@pytest.fixture
def page(site):
    """Signed in. Fails the test on a console error, a dialog or a request to another host."""
    context, faults = site.browser.new_context(), []
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    own = (site.url, "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(f"{site.url}/login")
    page.get_by_label("Token").fill(
        site.run("token", "create", f"t{id(page)}", "--scope", "write").stdout
    )
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    yield page
    context.close()
    assert faults == []


def images_drawn(page):
    page.wait_for_load_state("load")
    widths = [image.evaluate("image => image.naturalWidth") for image in page.locator("img").all()]
    return bool(widths) and all(widths)


def test_upload_a_file_and_read_its_report(site, page):
    page.goto(f"{site.url}/upload")
    page.get_by_label("Log file").set_input_files(DATA / "omniglot_fomaml_m16_zero_one.npz")
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("h1")).to_have_text("omniglot_fomaml_m16_zero_one", timeout=60_000)
    expect(page.get_by_role("row", name="Square-root")).to_contain_text("0.5037")  # expected.json
    assert images_drawn(page)
    page.get_by_label("Estimator").select_option("plugin")
    page.get_by_role("button", name="Analyse").click()
    page.wait_for_url("**estimator=plugin**")
    expect(page.get_by_role("row", name="Square-root")).to_contain_text("0.4987")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_compare_by_keyboard_and_download_each_export(site, page):
    for samples in (16, 32, 64):
        Api(site.http).upload(f"proto-{samples}", load(f"omniglot_proto_m{samples}_zero_one"))
    page.goto(f"{site.url}/?search=proto-")
    page.get_by_label("Select proto-64").focus()
    for key in ["Space", "Tab", "Tab"] * 3 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("row", name="proto-64").first).to_contain_text("limit", timeout=60_000)
    assert page.url.count("experiment=") == 3
    assert images_drawn(page)
    starts = {
        "CSV": b"experiment,",
        "LaTeX": b"% From",
        "SVG": b"<?xml",
        "PDF": b"%PDF",
        "PNG": b"\x89PNG",
    }
    for label, start in starts.items():
        with page.expect_download() as download:
            page.get_by_role("link", name=label, exact=True).click()
        assert download.value.path().read_bytes().startswith(start)


def test_awkward_names_stay_text(site, page):
    api = Api(site.http)
    for name in ["<script>alert(1)", '"><img src=x onerror=alert(1)>', "50%_&?#", "任务"]:
        api.upload(name, learner_log(), loss=name)
        api.patch(name, tags={name: "</script>=1+1"})
        page.goto(f"{site.url}/")
        page.get_by_role("link", name=f"{name}: </script>=1+1").click()
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name, timeout=60_000)
        assert images_drawn(page)


def test_the_gibbs_form(site, page):
    page.get_by_role("link", name="Gibbs model").click()
    page.get_by_label("Task variance").fill("8")
    page.get_by_role("button", name="Predict").click()
    page.wait_for_url("**task_variance=8**")
    # The paper's 0.25, and 2 alpha (1 - alpha) d t2 / n = 2 more.
    expect(page.get_by_role("row", name="Gap test")).to_contain_text("2.2500")
    assert images_drawn(page)


def test_upload_from_the_openapi_page(site, page):
    page.goto(f"{site.url}/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(TOKEN)
    page.locator(".auth-container button.authorize").click()
    page.locator(".btn-done").click()
    call = page.locator("#operations-Experiments-upload_runs")
    call.locator(".opblock-summary-control").click()
    call.locator("input[type=file]").set_input_files(DATA / "omniglot_proto_m16_zero_one.npz")
    call.get_by_role("button", name="Execute").click()
    expect(call.locator(".live-responses-table")).to_contain_text('"added": 120')
