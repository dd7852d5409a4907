// Draws a figure with the page's one copy of plotly.js. Only the newest figure is ever drawn.

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
const ASK_AGAIN_MS = 15000;
const UNSEEN_DELAY_MS = 600;
const NARROW_PX = 430;
const SMALLEST_PX = 60; // with no room for any tick label, plotly puts the axis titles at infinity
const shared = (globalThis.gpuExplorer ??= {});

// Voila's page fetches plotly.js itself and sets shared.plotly. Elsewhere it comes from the kernel.
function loadPlotly(model, signal) {
  if (shared.fetching) return shared.plotly;
  shared.plotly ??= new Promise((resolve) => (shared.loaded = resolve));
  model.on("msg:custom", (message, buffers) => {
    if (message !== "plotly" || shared.fetching) return;
    shared.fetching = true;
    const script = document.createElement("script");
    script.src = URL.createObjectURL(new Blob([buffers[0]], { type: "text/javascript" }));
    script.onload = () => {
      URL.revokeObjectURL(script.src);
      shared.loaded(globalThis.Plotly);
    };
    document.head.append(script);
  });
  // The plot that asked first may be closed, or its kernel gone, before the answer comes.
  const ask = () => {
    if (shared.fetching || signal.aborted) return;
    if (Date.now() - (shared.asked ?? 0) >= ASK_AGAIN_MS) {
      shared.asked = Date.now();
      model.send("plotly");
    }
    setTimeout(ask, 1000);
  };
  ask();
  return shared.plotly;
}

function themed(element) {
  const style = getComputedStyle(element);
  const colour = (name) => style.getPropertyValue(`--gx-${name}`).trim();
  const font = { family: style.fontFamily, size: 11, color: colour("muted") };
  const ink = { ...font, color: colour("ink") };
  return {
    layout: {
      font,
      xaxis: { title: { font } },
      yaxis: { title: { font } },
      legend: { font, itemwidth: 30 },
      annotationdefaults: { font: ink },
      hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line"), font: ink },
    },
    data: {
      bar: [{ marker: { line: { width: 0 } } }],
      scatter: [{ error_x: { color: ink.color } }],
      heatmap: [{ textfont: ink, colorbar: { title: { font } } }],
    },
  };
}

// A narrow plot has no room beside it, so its legend goes above, starting over the axis labels.
function fitted(layout, width) {
  if (width >= NARROW_PX || !layout.showlegend) return layout;
  const wideTicks = layout.yaxis?.ticktext;
  const above = { orientation: "h", x: wideTicks ? -0.3 : -0.05, xanchor: "left", y: 1, yanchor: "bottom" };
  return { ...layout, legend: { ...layout.legend, ...above } };
}

// The plots draw one at a time. While a slider is held they leave it three quarters of the browser's time.
function inTurn(draw) {
  const turn = async () => {
    const started = performance.now();
    await draw();
    const held = document.querySelector(".gx .noUi-active");
    await new Promise((resolve) => setTimeout(resolve, held ? 3 * (performance.now() - started) : 0));
  };
  shared.turn = (shared.turn ?? Promise.resolve()).then(turn).catch(console.error);
}

function render({ model, el }) {
  const canvas = Object.assign(document.createElement("div"), { className: "gx-canvas" });
  const message = Object.assign(document.createElement("div"), { className: "gx-empty" });
  el.append(canvas, message);
  // plotly would treat a swipe as a drag, and the page would not scroll. A tap still reaches plotly as a click.
  el.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  const life = new AbortController();
  let Plotly, queued, wired, drawn, later, inSight;

  async function draw() {
    queued = false;
    const { clientWidth: width, clientHeight: height } = el;
    if (life.signal.aborted) return;
    // JupyterLab hides the page for one frame as its theme changes, which no observer reports.
    if (!width || !height) return inSight && requestAnimationFrame(refresh);
    if (Math.min(width, height) < SMALLEST_PX) return;
    const wanted = [model.get("spec"), width, height, document.documentElement.dataset.gxTheme];
    if (wanted.every((part, index) => part === drawn?.[index])) return;
    drawn = wanted;
    const figure = JSON.parse(wanted[0]);
    canvas.style.visibility = figure ? "" : "hidden";
    if (!figure) return;
    await Plotly.react(canvas, figure.data, { ...fitted(figure.layout, width), width, height, template: themed(el) }, CONFIG);
    if (wired) return;
    wired = true;
    canvas.on("plotly_click", ({ points: [point] }) =>
      model.send({ trace: point.curveNumber, point: point.pointNumber, x: point.x, y: point.y }),
    );
  }

  function refresh() {
    message.textContent = model.get("message");
    if (queued || !Plotly) return;
    clearTimeout(later);
    const enqueue = () => {
      queued = true;
      inTurn(draw);
    };
    // Out of sight, a plot waits until its figure has stopped changing.
    if (inSight) enqueue();
    else later = setTimeout(enqueue, UNSEEN_DELAY_MS);
  }

  const size = new ResizeObserver(refresh);
  const theme = new MutationObserver(refresh);
  const sight = new IntersectionObserver((entries) => {
    inSight = entries.at(-1).isIntersecting;
    refresh();
  });
  sight.observe(el);
  size.observe(el);
  theme.observe(document.documentElement, { attributeFilter: ["data-gx-theme"] });
  model.on("change:spec", refresh);
  model.on("change:message", refresh);
  loadPlotly(model, life.signal).then((library) => {
    Plotly = library;
    refresh();
  });
  refresh();

  return () => {
    life.abort();
    sight.disconnect();
    size.disconnect();
    theme.disconnect();
    Plotly?.purge(canvas);
  };
}

export default { render };
