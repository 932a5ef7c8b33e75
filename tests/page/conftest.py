import shutil
from contextlib import ExitStack

import pytest
from pages import Page, served_job, viewing
from support import Browser, require, write

import tracelamp
from tracelamp.render.page.document import page as page_of

A100 = [{"id": 0, "name": "NVIDIA A100-SXM4-80GB", "numSms": 108, "totalGlobalMem": 80 << 30}]


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.firefox)])
def any_browser(request, playwright):
    if request.param == "chromium":
        return request.getfixturevalue("browser")
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    require(firefox, "apt-get install firefox-esr")
    return Browser(playwright.firefox.launch(channel="moz-firefox", executable_path=firefox))


@pytest.fixture
def open_page(any_browser, tmp_path):
    """Any page that was opened must have logged no error, asked for nothing outside, and made no element of a name."""
    pages = []
    with ExitStack() as servers:

        def opened(source, *, served):
            if served:
                url = servers.enter_context(viewing(source)).url
            else:
                path = tmp_path / f"report-{len(pages)}.html"
                path.write_text(page_of(tracelamp.load(source)._view))
                url = path.as_uri()
            pages.append(any_browser.open(url))
            return Page(pages[-1])

        yield opened
        for page in pages:
            assert page.problems == []
            assert page.locator("img, #source b").count() == 0
            page.context.close()


@pytest.fixture(params=["file", "served"])
def opened(request, open_page):
    return lambda source: open_page(source, served=request.param == "served")


@pytest.fixture(scope="session")
def one_rank(tmp_path_factory):
    return write(tmp_path_factory.mktemp("one"), served_job(), "server.json", deviceProperties=A100)


@pytest.fixture(scope="session")
def eight_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eight")
    for rank in range(8):
        events = served_job(rank, late_us=2800 * (rank == 5))
        write(folder, events, f"{rank}.json", distributedInfo={"rank": rank, "world_size": 8})
    return folder
