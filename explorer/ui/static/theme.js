// Sets <html data-gx-theme>: from the notebook's theme or, on the standalone page, from a button.

const root = document.documentElement;
const TAB_FILLS_MS = 1000;
const ICON = `<svg viewBox="0 0 16 16" width="16" height="16" aria-hidden="true">
  <circle cx="8" cy="8" r="6.25" fill="none" stroke="currentColor" stroke-width="1.5"/>
  <path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor"/></svg>`;

function followHost() {
  const follow = () => {
    // JupyterLab, VS Code and Colab each have their own sign of a dark theme.
    const dark =
      document.body.dataset.jpThemeLight === "false" ||
      document.body.classList.contains("vscode-dark") ||
      root.getAttribute("theme") === "dark";
    root.dataset.gxTheme = dark ? "dark" : "light";
  };
  const observer = new MutationObserver(follow);
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "class"] });
  observer.observe(root, { attributeFilter: ["theme"] });
  follow();
  return () => observer.disconnect();
}

// The tab bar is at the bottom of the window, so a tab that is opened there would be out of sight.
function revealTab({ target }) {
  const tabs = target.closest(".gx-tabs > .lm-TabBar")?.parentElement;
  if (!tabs) return;
  const growth = new ResizeObserver(() => tabs.scrollIntoView({ block: "nearest", behavior: "smooth" }));
  growth.observe(tabs);
  setTimeout(() => growth.disconnect(), TAB_FILLS_MS);
}

// JupyterLab would take a key that is pressed on a button, a menu or a slider as a command to add or cut a cell.
// Shortcuts with Ctrl or Cmd, such as Ctrl+S, still go to JupyterLab.
function keepKeys({ target, ctrlKey, metaKey }) {
  if (!target.matches?.(".gx :not(:read-write)")) return;
  target.toggleAttribute("data-lm-suppress-shortcuts", !(ctrlKey || metaKey));
}

// An ipywidgets text box stops every key from bubbling, so Ctrl+S is repeated outside the box.
function forwardSave(event) {
  const saves = (event.ctrlKey || event.metaKey) && event.key === "s";
  if (!saves || !event.target.matches?.(".gx .widget-text input")) return;
  if (!event.target.closest(".gx").dispatchEvent(new KeyboardEvent("keydown", event))) event.preventDefault();
}

function render({ el }) {
  makeAccessible(el); // from accessibility.js, which precedes this file in one module
  for (const listener of [keepKeys, forwardSave]) addEventListener("keydown", listener, true);
  if (!("gxPage" in root.dataset)) return followHost();
  document.getElementById("gx-splash")?.remove();
  addEventListener("click", revealTab);
  const button = Object.assign(document.createElement("button"), {
    className: "gx-icon-button",
    title: "Switch between light and dark",
    ariaLabel: "Switch between light and dark",
    innerHTML: ICON,
  });
  button.onclick = () => {
    root.dataset.gxTheme = root.dataset.gxTheme === "dark" ? "light" : "dark";
    localStorage.setItem("gx-theme", root.dataset.gxTheme);
  };
  el.append(button);
}

export default { render };
