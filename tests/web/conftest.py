import pytest

from tests.web.browser import Tab, chromium


# Not wider than a module: Playwright's event loop must be gone before an async test starts.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def _context(browser):
    size = {"width": 1400, "height": 900}
    with browser.new_context(viewport=size, timezone_id="Asia/Kolkata") as context:
        yield context


@pytest.fixture
def tab(_context):
    """A new tab, whose clock is five and a half hours ahead of UTC."""
    with _context.new_page() as page:
        tab = Tab(page)
        yield tab
    assert tab.problems == []
