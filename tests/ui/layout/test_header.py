"""The header's device picker."""

from dataclasses import replace
from types import SimpleNamespace

from explorer.core.records import DeviceInfo
from explorer.ui.layout.header import Header, device_choices


def test_identical_gpus_are_told_apart_in_the_picker():
    charts = tuple(DeviceInfo(kind="cuda", name="A100", index=index) for index in range(2))
    assert device_choices(charts) == [("0: A100", "cuda:0"), ("1: A100", "cuda:1"), ("CPU", "cpu")]


def test_with_several_gpus_the_header_offers_them_and_passes_on_the_choice(ui):
    chosen, state = [], ui.session.state
    header = Header(SimpleNamespace(use_device=chosen.append))
    header.show(replace(state, gpus=()))
    assert "gx-hidden" in header.picker.widget._dom_classes
    header.show(replace(state, gpus=tuple(DeviceInfo(kind="cuda", name="A100", index=i) for i in range(2))))
    assert ("gx-hidden" in header.picker.widget._dom_classes, chosen) == (False, [])
    header.picker.widget.label = "1: A100"
    assert chosen == ["cuda:1"]
