// The theme, sorting, searching, call stacks, and links that open what they point to.
(() => {
  "use strict";
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");

  function setTheme(dark) {
    root.dataset.theme = dark ? "dark" : "light";
    document.dispatchEvent(new Event("themechange"));
  }

  // A browser may deny a local file its storage. The choice then lasts until the page is closed.
  function withStorage(use) {
    try {
      return use(localStorage, "npuflow.theme");
    } catch (error) {
      return console.info("The theme cannot be kept:", error);
    }
  }

  // Choosing the system's theme means following the system again.
  function chooseTheme(dark) {
    setTheme(dark);
    withStorage((storage, key) =>
      dark === system.matches ? storage.removeItem(key) : storage.setItem(key, root.dataset.theme),
    );
  }
  const kept = withStorage((storage, key) => storage.getItem(key));
  setTheme(kept ? kept === "dark" : system.matches);
  system.addEventListener("change", () => chooseTheme(system.matches));

  function showStack(details) {
    const row = details.closest("tr");
    if (row.nextElementSibling?.matches(".opened")) row.nextElementSibling.remove();
    if (!details.open) return;
    const opened = Object.assign(document.createElement("tr"), { className: "opened" });
    const cell = Object.assign(opened.insertCell(), { colSpan: row.cells.length });
    const stack = cell.appendChild(details.querySelector("pre").cloneNode(true));
    row.after(opened);
    stack.scrollIntoView({ block: "nearest" });
  }

  function closeStacks(body) {
    for (const details of body.querySelectorAll(".stack details[open]")) {
      details.open = false;
      showStack(details);
    }
  }

  // A row stays if each word of the search is somewhere in it.
  function search(box) {
    const body = box.parentElement.nextElementSibling.querySelector("tbody");
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    closeStacks(body);
    const rows = [...body.rows];
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word));
    }
    const found = rows.filter((row) => !row.hidden).length;
    box.previousElementSibling.value = words.length ? `${found} / ${rows.length}` : "";
  }

  const collator = new Intl.Collator(root.lang, { numeric: true });

  function sortBy(heading) {
    const numeric = heading.classList.contains("number");
    const was = heading.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : numeric;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const body = heading.closest("table").tBodies[0];
    closeStacks(body);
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
    if (target.closest("#theme")) chooseTheme(root.dataset.theme !== "dark");
    else if (target.closest("[data-sort]")) sortBy(target.closest("th"));
    else if (target.closest("a[href^='#']")) reveal(target.closest("a").hash);
  });
  document.addEventListener("input", ({ target }) => target.closest(".search") && search(target));
  // `toggle` does not bubble, so it is caught on its way down.
  const toggled = ({ target }) => target.closest("td.stack") && showStack(target);
  document.addEventListener("toggle", toggled, true);
  document.addEventListener("DOMContentLoaded", () => location.hash && reveal(location.hash));
})();
