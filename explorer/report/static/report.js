
// Follows plot.js in the report's one module, and draws each figure as the dashboard would.

Object.assign(shared, { fetching: true, plotly: Promise.resolve(globalThis.Plotly) });

const dark = matchMedia("(prefers-color-scheme: dark)");
const follow = () => (document.documentElement.dataset.gxTheme = dark.matches ? "dark" : "light");
dark.addEventListener("change", follow);
follow();

const start = (el) => render({ el, model: { get: (name) => el.dataset[name] ?? "", on() {}, send() {} } });
for (const el of document.querySelectorAll(".gx-plot")) {
  const folded = el.closest("details");
  if (folded) folded.addEventListener("toggle", () => start(el), { once: true });
  else start(el);
}
