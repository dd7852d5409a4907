"""The top bar: which device is in use and why, and a picker where there is a choice."""

import ipywidgets
from markupsafe import Markup

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import DeviceInfo
from explorer.devices import device_name
from explorer.report.html import join, tag
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import Input, Widget, box, html, set_class


class Header:
    def __init__(self, session: Session, *actions: Widget) -> None:
        self.note = html("gx-note")
        self.device = html("gx-device")
        self.picker = Input(
            ipywidgets.Dropdown, session.use_device, description="Device", _dom_classes=["gx-picker", "gx-hidden"]
        )
        logo = tag("span", "gx-logo", *[tag("i", "")] * 4)
        self.widget = box(
            "gx-header",
            html("gx-brand", logo, tag("h1", "", "GPU Explorer")),
            self.note,
            self.device,
            self.picker.widget,
            box("gx-actions", *actions),
        )

    def show(self, state: State) -> None:
        choices = device_choices(state.gpus)
        set_class(self.picker.widget, "gx-hidden", not state.gpus)
        if state.props is None:
            text = "Opening the device…" if state.busy else "No device"
            self.device.value, self.note.value = tag("span", "gx-chip", text), _provenance(state)
            return
        info = state.props.info
        current = device_name(info)
        self.picker.show(current if current in dict(choices).values() else None, choices)
        self.note.value = _provenance(state) or join([info.note])
        self.device.value = tag(
            "span",
            f"gx-chip gx-{info.kind}",
            tag("b", "", "GPU" if info.kind == "cuda" else "CPU"),
            tag("span", "gx-name", "" if state.gpus else info.name, title=info.name),
            tag("span", "gx-free", f"{units.size(state.props.free_bytes)} free"),
        )


def _provenance(state: State) -> Markup:
    """Labels a stored or recorded result for as long as it is on screen, even while it is dimmed."""
    result = state.result if state.run and state.run.stored else None
    if result is None:
        return Markup()
    stored = f"Measured on {result.created[:10]} on {result.device.name}."
    flag = tag("b", "", "Recording" if result.recording else "Saved run")
    return tag("span", "gx-provenance", flag, metrics.provenance(result) or stored)


def device_choices(gpus: tuple[DeviceInfo, ...]) -> list[tuple[str, str]]:
    """Labels and device names. GPUs are numbered when there are several, since they are often alike."""
    labels = [f"{gpu.index}: {gpu.name}" if len(gpus) > 1 else gpu.name for gpu in gpus]
    return [*zip(labels, map(device_name, gpus), strict=True), ("CPU", "cpu")]
