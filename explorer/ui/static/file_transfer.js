// The browser's half of file_transfer.py. A file's name is only ever set as text.

const make = (name, properties = {}) => Object.assign(document.createElement(name), properties);

function progressLine() {
  const label = make("span", { className: "gx-transfer-name" });
  const bar = make("progress", { max: 1 });
  const line = make("div", { className: "gx-transfer", hidden: true });
  line.append(label, bar);
  const show = (name, share) => {
    line.hidden = false;
    label.textContent = name;
    bar.value = share;
  };
  return { line, show };
}

function upload({ model, el }) {
  const input = make("input", { type: "file", hidden: true, accept: model.get("accept") });
  const button = make("button", { className: "jupyter-button", title: "Choose a file, or drop one here" });
  const cancel = make("button", { className: "gx-transfer-cancel", textContent: "Cancel" });
  const message = make("div", { className: "gx-transfer-message", role: "alert" });
  const { line, show } = progressLine();
  line.append(cancel);
  el.append(input, button, line, message);
  let file, ticket;

  function begin(chosen) {
    if (!chosen) return;
    if (chosen.size > model.get("limit")) {
      message.textContent = `${chosen.name} is too large. ${model.get("too_large")}`;
      return;
    }
    [file, ticket, message.textContent] = [chosen, String(Math.random()), ""];
    show(file.name, 0);
    model.send({ kind: "begin", ticket, name: file.name, size: file.size });
  }

  async function answer({ kind, ticket: asked, offset, end }) {
    if (asked !== ticket) return;
    if (kind === "end") {
      [file, ticket, line.hidden] = [null, null, true];
      return;
    }
    show(file.name, end / file.size);
    // A file that was moved or changed gives no chunk, which the kernel reports.
    const chunk = await file.slice(offset, end).arrayBuffer().catch(() => null);
    model.send({ kind: "chunk", ticket: asked, offset }, undefined, chunk ? [chunk] : []);
  }

  button.onclick = () => input.click();
  cancel.onclick = () => model.send({ kind: "cancel", ticket });
  input.onchange = () => {
    begin(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    el.addEventListener(type, (event) => {
      event.preventDefault();
      event.stopPropagation();
      el.classList.toggle("gx-dropping", type === "dragover");
      if (type === "drop") begin(event.dataTransfer.files[0]);
    });
  }
  model.on("msg:custom", answer);
  for (const [trait, element] of [["label", button], ["message", message]]) {
    const update = () => (element.textContent = model.get(trait));
    model.on(`change:${trait}`, update);
    update();
  }
}

// Of several views of one widget, only the first to see an offer takes it.
const taken = ((globalThis.gpuExplorer ??= {}).downloads ??= new Set());

function download({ model, el }) {
  const { line, show } = progressLine();
  const files = new Map();
  el.append(line);
  model.on("msg:custom", ({ kind, ticket, name, size }, buffers) => {
    if (kind === "offer" && !taken.has(ticket)) {
      taken.add(ticket);
      files.set(ticket, { name, size, parts: [], done: 0 });
    }
    const file = files.get(ticket);
    if (!file) return;
    if (kind === "end") {
      files.delete(ticket);
      line.hidden = true;
      const href = URL.createObjectURL(new Blob(file.parts, { type: "application/octet-stream" }));
      make("a", { href, download: file.name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
      return;
    }
    if (kind === "chunk") {
      file.parts.push(new Blob([buffers[0]]));
      file.done += buffers[0].byteLength;
      if (file.done < file.size) show(file.name, file.done / file.size);
    }
    model.send(ticket);
  });
  model.send("ready");
}

export default { render: (view) => (view.model.get("role") === "upload" ? upload : download)(view) };
