"use strict";

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

// The first click sorts numbers in descending order and text in ascending order. Missing numbers always sort last.
function sortTable(header) {
  const table = header.closest("table");
  const body = table.tBodies[0];
  const isText = header.classList.contains("text");
  const previousOrder = header.getAttribute("aria-sort");
  const isAscending = previousOrder ? previousOrder === "descending" : isText;
  const direction = isAscending ? 1 : -1;

  function compareRows(leftRow, rightRow) {
    const left = leftRow.cells[header.cellIndex];
    const right = rightRow.cells[header.cellIndex];
    if (isText) return direction * left.textContent.localeCompare(right.textContent, "en", { numeric: true });
    if (left.dataset.value === undefined) return right.dataset.value === undefined ? 0 : 1;
    if (right.dataset.value === undefined) return -1;
    return direction * (left.dataset.value - right.dataset.value);
  }

  body.append(...[...body.rows].sort(compareRows));
  for (const cell of queryAll("thead th", table)) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
}

const getTabs = (tabSet) => queryAll(":scope > [role=tablist] > button", tabSet);

function selectTab(tabSet, selectedIndex) {
  getTabs(tabSet).forEach((tab, index) => tab.setAttribute("aria-selected", index === selectedIndex));
  queryAll(":scope > [role=tabpanel]", tabSet).forEach((panel, index) => (panel.hidden = index !== selectedIndex));
}

// Tab sets with the same data-link switch to the tab of the same name together.
function bindTabs(tabSet) {
  const link = tabSet.dataset.link;
  const linkedSets = queryAll(".tabs").filter((peer) => link && peer !== tabSet && peer.dataset.link === link);
  getTabs(tabSet).forEach((tab, index) => tab.addEventListener("click", () => {
    selectTab(tabSet, index);
    for (const linkedSet of linkedSets) {
      const linkedIndex = getTabs(linkedSet).findIndex((linkedTab) => linkedTab.textContent === tab.textContent);
      if (linkedIndex >= 0) selectTab(linkedSet, linkedIndex);
    }
  }));
}

// The body has className exactly while the state of the checkboxes that match selector equals activeState.
function bindCheckboxes(selector, className, activeState) {
  const checkboxes = queryAll(selector);

  function syncCheckboxes() {
    for (const checkbox of checkboxes) checkbox.checked = document.body.classList.contains(className) === activeState;
  }

  for (const checkbox of checkboxes) checkbox.addEventListener("change", () => {
    document.body.classList.toggle(className, checkbox.checked === activeState);
    syncCheckboxes();
  });
  syncCheckboxes();
}

function bindLegend(chart) {
  function highlightSeries(seriesId) {
    for (const element of queryAll("[data-series]", chart)) {
      element.classList.toggle("dimmed", seriesId !== undefined && element.dataset.series !== seriesId);
    }
  }

  for (const item of queryAll(".legend li", chart)) {
    for (const type of ["mouseenter", "focus"]) item.addEventListener(type, () => highlightSeries(item.dataset.series));
    for (const type of ["mouseleave", "blur"]) item.addEventListener(type, () => highlightSeries(undefined));
  }
}

for (const header of queryAll(".sortable thead th")) header.addEventListener("click", () => sortTable(header));
queryAll(".tabs").forEach(bindTabs);
queryAll(".chart").forEach(bindLegend);
bindCheckboxes(".show-intervals", "intervals", true);
bindCheckboxes(".show-boxes", "no-boxes", false);
