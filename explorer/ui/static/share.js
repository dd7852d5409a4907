// The Share and Export menus. Only `sheet` is HTML, which the kernel has escaped; the rest is set as text.

const STANDALONE = "gxPage" in document.documentElement.dataset;
// A dashboard in a notebook has no address, so its link is only the query, which any Share menu opens.
const BASE = STANDALONE ? location.origin + location.pathname : "";
const NOTEBOOK_HINT = " To open it, paste it into the Share menu of any dashboard.";
const LOCAL_KEY = "gx-local";
const ADDRESS_DELAY_MS = 250; // browsers limit how often a page may change its address

const FRAME = `
  <button class="gx-menu-button" data-menu="share" aria-expanded="false">Share</button>
  <button class="gx-menu-button" data-menu="export" aria-expanded="false">Export</button>
  <div class="gx-menu gx-menu-share" hidden>
    <b>Link to these settings</b>
    <div class="gx-menu-line">
      <input class="gx-share-link" readonly aria-label="Link to these settings"><button class="gx-copy">Copy</button>
    </div>
    <p class="gx-small"></p>
    <b>Open a link from another machine</b>
    <form class="gx-menu-line"><input placeholder="Paste it here" aria-label="Link to open" required><button>Open</button></form>
  </div>
  <div class="gx-menu gx-menu-export" hidden></div>
  <div class="gx-menu gx-toast" role="alert" hidden>
    <span></span><button data-action="dismiss" aria-label="Dismiss">✕</button>
  </div>`;

// The settings that are not part of a link apply only to the address that they were saved with.
function savedLocal() {
  const saved = JSON.parse(sessionStorage.getItem(LOCAL_KEY));
  return saved?.search === location.search ? saved.local : null;
}

function followSettings(model) {
  let timer;
  const save = () => {
    const theme = new URLSearchParams(location.search).get("theme");
    history.replaceState(null, "", `?${model.get("query")}${theme ? `&${new URLSearchParams({ theme })}` : ""}`);
    sessionStorage.setItem(LOCAL_KEY, JSON.stringify({ search: location.search, local: model.get("local") }));
  };
  for (const trait of ["query", "local"]) {
    model.on(`change:${trait}`, () => {
      clearTimeout(timer);
      timer = setTimeout(save, ADDRESS_DELAY_MS);
    });
  }
}

function render({ model, el }) {
  el.innerHTML = FRAME;
  const part = (selector) => el.querySelector(selector);
  const [link, copy, form] = [part(".gx-share-link"), part(".gx-copy"), part("form")];

  function open(name) {
    for (const button of el.querySelectorAll("[data-menu]")) {
      const chosen = button.dataset.menu === name;
      button.setAttribute("aria-expanded", chosen);
      part(`.gx-menu-${button.dataset.menu}`).hidden = !chosen;
    }
    copy.textContent = "Copy";
    if (name) model.send(name);
  }

  const shows = {
    query: (query) => (link.value = query && `${BASE}?${query}`),
    about: (text) => (part(".gx-menu-share p").textContent = STANDALONE ? text : text + NOTEBOOK_HINT),
    sheet: (html) => (part(".gx-menu-export").innerHTML = html),
    notice: (text) => {
      part(".gx-toast span").textContent = text;
      part(".gx-toast").hidden = !text;
    },
  };
  for (const [trait, show] of Object.entries(shows)) {
    model.on(`change:${trait}`, () => show(model.get(trait)));
    show(model.get(trait));
  }

  el.onclick = ({ target }) => {
    const { menu, action } = target.dataset;
    if (menu) open(target.getAttribute("aria-expanded") === "true" ? "" : menu);
    if (!action) return;
    model.send(action);
    open("");
  };
  link.onfocus = () => link.select();
  copy.onclick = async () => {
    link.select();
    const written = navigator.clipboard?.writeText(link.value) ?? Promise.reject();
    const copied = await written.then(() => true, () => document.execCommand("copy"));
    copy.textContent = copied ? "Copied" : "Press Ctrl+C";
  };
  // In a cell, JupyterLab cancels the submission that Enter would make.
  form.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    model.send({ link: form.elements[0].value });
    form.reset();
    open("");
  };

  const life = new AbortController();
  addEventListener("pointerdown", ({ target }) => el.contains(target) || open(""), { signal: life.signal });
  addEventListener("keydown", ({ key }) => key === "Escape" && open(""), { signal: life.signal });
  // The kernel started before the request, so only the browser knows what was asked for.
  const linked = STANDALONE && new URLSearchParams(location.search).has("experiment");
  model.send(linked ? { link: location.search, local: savedLocal() } : "ready");
  if (STANDALONE) followSettings(model);
  return () => life.abort();
}

export default { render };
