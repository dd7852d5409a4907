// Runs first on the dashboard's own page, while the kernel starts.
(() => {
  const root = document.documentElement;
  const address = new URL(location);
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const chooseTheme = () => {
    const chosen = address.searchParams.get("theme") ?? localStorage.getItem("gx-theme");
    root.dataset.gxTheme = ["light", "dark"].includes(chosen) ? chosen : dark.matches ? "dark" : "light";
  };
  root.dataset.gxPage = "";
  dark.addEventListener("change", chooseTheme);
  chooseTheme();

  // A cookie stands for the token from here on, so an address that is copied lets nobody in.
  address.searchParams.delete("token");
  history.replaceState(null, "", address);

  window.gpuExplorer = { fetching: true };
  gpuExplorer.plotly = new Promise((resolve) => (gpuExplorer.loaded = resolve));

  // Voila's own template and scripts call these.
  for (const name of ["voila_process", "voila_finish", "voila_heartbeat", "display_cells"]) {
    window[name] = () => {};
  }

  // Without this cookie the server refuses to shut the kernel down, and the worker keeps its GPU memory.
  const xsrf = () => document.cookie.match(/\b_xsrf=([^;]*)/)?.[1];
  if (!xsrf()) document.cookie = `_xsrf=${crypto.randomUUID().replaceAll("-", "")}; path=/; SameSite=Strict`;

  const config = () => JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");

  // Voila asks on beforeunload, which not every way of closing a tab fires.
  addEventListener("pagehide", () => {
    const { baseUrl, kernelId } = config();
    const form = new URLSearchParams({ _xsrf: xsrf() });
    if (kernelId) navigator.sendBeacon(`${baseUrl}voila/api/shutdown/${kernelId}`, form);
  });

  setInterval(async () => {
    const { baseUrl, kernelId } = config();
    if (!kernelId) return;
    const answer = await fetch(`${baseUrl}api/kernels/${kernelId}`).catch(() => null);
    document.getElementById("gx-lost").hidden = Boolean(answer?.ok);
  }, 5000);
})();
