"use strict";
const FILTERED_FROM = 8, SCROLLED_FROM = 30; // rows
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
  const count = Object.assign(document.createElement("span"), { className: "note", role: "status", textContent: `${rows.length} rows` });
  input.addEventListener("input", () => {
    const wanted = input.value.trim().toLocaleLowerCase();
    rows.forEach((row) => (row.hidden = !row.cells[0].textContent.toLocaleLowerCase().includes(wanted)));
    count.textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  });
  grid.prepend(input, count);
}

for (const grid of document.querySelectorAll(".grid")) {
  const table = grid.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  makeSortable(table);
  if (rows.length >= FILTERED_FROM) addFilter(grid, rows);
  grid.classList.toggle("long", rows.length >= SCROLLED_FROM);
}

// What goes on beyond the right edge fades out, so that half of a number is not read as all of it.
for (const box of document.querySelectorAll(".scroll, figure")) {
  const mark = () => box.classList.toggle("more", box.scrollLeft + box.clientWidth < box.scrollWidth - 2);
  box.addEventListener("scroll", mark);
  new ResizeObserver(mark).observe(box);
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => (part.open = true)));
