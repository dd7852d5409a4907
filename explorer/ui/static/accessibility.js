// Adds what ipywidgets' sliders, sections and boxes lack for a keyboard and a screen reader.

const SECTION = ".jupyter-widget-Collapse-header";

// Only a value that differs is written, since every write would notify the observer again.
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
}

function describeControls(side) {
  for (const header of side.querySelectorAll(SECTION)) {
    const open = header.parentElement.classList.contains("jupyter-widget-Collapse-open");
    setAttributes(header, { role: "button", tabindex: 0, "aria-expanded": open });
  }
  for (const name of side.querySelectorAll(".gx-operand-head b")) {
    setAttributes(name.closest(".gx-operand"), { role: "group", "aria-label": `Operand ${name.textContent}` });
  }
  for (const handle of side.querySelectorAll(".noUi-handle")) {
    const slider = handle.closest(".widget-slider");
    const label = slider.querySelector(".widget-label");
    setAttributes(handle, {
      "aria-label": label.textContent,
      // The label's title holds a value that lies between two stops, and the readout holds the stop.
      "aria-valuetext": label.title || slider.querySelector(".widget-readout").textContent,
      "aria-disabled": Boolean(handle.closest("[disabled]")),
    });
  }
}

function toggleSection(event) {
  const modified = event.shiftKey || event.ctrlKey || event.metaKey || event.altKey;
  if (!event.target.matches(SECTION) || modified || !["Enter", " "].includes(event.key)) return;
  event.preventDefault();
  event.target.click();
}

// A widget is rendered before it is put in its parent, so the side bar may not be reachable yet.
function makeAccessible(el, attempts = 600) {
  const side = el.closest(".gx")?.querySelector(".gx-side");
  if (!side) return attempts && setTimeout(makeAccessible, 100, el, attempts - 1);
  const attributeFilter = ["class", "title", "disabled", "aria-valuetext"];
  new MutationObserver(() => describeControls(side)).observe(side, { subtree: true, childList: true, attributeFilter });
  side.addEventListener("keydown", toggleSection);
  describeControls(side);
}

