"use strict";
const FILTERED_FROM = 8; // rows
const collator = new Intl.Collator(undefined, { numeric: true });

// A cell with no value sorts last in either direction.
function compare(a, b, direction) {
  if (!("n" in a.dataset)) return direction * collator.compare(a.textContent, b.textContent);
  if (a.dataset.n === "" || b.dataset.n === "") return (a.dataset.n === "") - (b.dataset.n === "");
  const [x, y] = [Number(a.dataset.n), Number(b.dataset.n)];
  return direction * ((x > y) - (x < y));
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.textContent = heading.textContent;
    heading.replaceChildren(button);
    heading.addEventListener("click", () => {
      const direction = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = direction > 0 ? "ascending" : "descending";
      const rows = [...table.tBodies[0].rows].sort((a, b) => compare(a.cells[column], b.cells[column], direction));
      table.tBodies[0].replaceChildren(...rows);
    });
  });
}

function addFilter(grid, rows) {
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const count = Object.assign(document.createElement("span"), { className: "note", role: "status" });
  input.addEventListener("input", () => {
    const wanted = input.value.trim().toLocaleLowerCase();
    rows.forEach((row) => (row.hidden = !row.cells[0].textContent.toLocaleLowerCase().includes(wanted)));
    count.textContent = wanted ? `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows` : "";
  });
  grid.prepend(input, count);
}

for (const grid of document.querySelectorAll(".grid")) {
  const table = grid.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  makeSortable(table);
  if (rows.length >= FILTERED_FROM) addFilter(grid, rows);
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => (part.open = true)));
