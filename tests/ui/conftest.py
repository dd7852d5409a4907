import pytest

import explorer


@pytest.fixture(scope="module")
def dashboards():
    """One for each device, since a worker takes seconds to start."""
    opened = {}
    yield opened
    for dashboard in opened.values():
        dashboard.close()


@pytest.fixture
def ui(dashboards, device):
    """A dashboard at rest on a small gemm."""
    if device not in dashboards:
        dashboards[device] = explorer.dashboard("gemm", size=48, device=device)
    dashboard = dashboards[device]
    dashboard.session.set_live(True)
    dashboard.session.change("check", "cache", "memory_limit")
    dashboard.session.load("gemm", {"size": 48})
    dashboard.session.close_set_aside(restore=False)
    dashboard.wait()
    dashboard.page.form.fields.square.show(True)
    return dashboard
