// The theme, sorting, and links that open what they point to.
(() => {
  "use strict";
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");

  function setTheme(dark) {
    root.dataset.theme = dark ? "dark" : "light";
    document.dispatchEvent(new Event("themechange"));
  }
  setTheme(system.matches);
  system.addEventListener("change", () => setTheme(system.matches));

  const collator = new Intl.Collator(root.lang, { numeric: true });

  function sortBy(heading) {
    const numeric = heading.classList.contains("number");
    const was = heading.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : numeric;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const body = heading.closest("table").tBodies[0];
    const keyed = [...body.rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return [numeric ? cell.dataset.number : cell.textContent, row];
    });
    keyed.sort(([a], [b]) => {
      // An empty cell is last in either direction.
      if (!a || !b) return !a - !b;
      return (numeric ? a - b : collator.compare(a, b)) * (descending ? -1 : 1);
    });
    body.append(...keyed.map(([, row]) => row));
  }

  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    if (target instanceof HTMLDetailsElement) target.open = true;
  }

  document.addEventListener("click", ({ target }) => {
    if (target.closest("#theme")) setTheme(root.dataset.theme !== "dark");
    else if (target.closest("[data-sort]")) sortBy(target.closest("th"));
    else if (target.closest("a[href^='#']")) reveal(target.closest("a").hash);
  });
  document.addEventListener("DOMContentLoaded", () => location.hash && reveal(location.hash));
})();
