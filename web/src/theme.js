const preference = matchMedia("(prefers-color-scheme: dark)");

function current() {
  const { jpThemeLight, vscodeThemeKind, theme } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "true" ? "light" : "dark";
  if (vscodeThemeKind) return vscodeThemeKind.includes("light") ? "light" : "dark";
  return theme ?? (preference.matches ? "dark" : "light");
}

/** Keep an element's `data-theme` that of JupyterLab, VS Code, the page or the system. */
export function followTheme(element, signal, changed = () => {}) {
  const apply = () => {
    if (element.dataset.theme === current()) return;
    element.dataset.theme = current();
    changed();
  };
  element.dataset.theme = current();
  const observer = new MutationObserver(apply);
  observer.observe(document.body, { attributes: true });
  preference.addEventListener("change", apply, { signal });
  signal?.addEventListener("abort", () => observer.disconnect());
}
