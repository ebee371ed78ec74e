// Makes the page interactive. The variable view holds the user's selections, so that they persist across updates.

const view = { axis: "round", hasBands: true, hidden: new Set(), order: new Map() };
const plots = new Map(); // by their box
const byId = (id) => document.getElementById(id);
let data;

const resizer = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const plot = plots.get(target);
    if (plot && plot.width !== target.clientWidth) plot.setSize({ width: target.clientWidth, height: target.clientHeight });
  }
});

// Only figures near the screen are drawn, which keeps the page responsive when there are many lines.
const charts = new Map(); // by their box
const painter = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) drawIn(target);
    }
  },
  { rootMargin: "300px" },
);

function drawIn(box) {
  if (!charts.has(box)) return;
  plots.get(box)?.destroy();
  box.replaceChildren();
  plots.set(box, drawChart(box, charts.get(box)));
  charts.delete(box);
}

function drawFigures() {
  painter.disconnect();
  for (const figure of data.figures) {
    const box = byId("plot-" + figure.name);
    charts.set(box, figure.grid ? gridChart(figure) : linesChart(figure, data.rows, view));
    painter.observe(box);
    resizer.observe(box);
  }
}

function addControls() {
  const boxes = data.rows.map((row, i) => createElement("input", { type: "checkbox", id: "row-" + i, checked: !view.hidden.has(row.name) }));
  const apply = () => {
    view.hidden = new Set(data.rows.filter((_, i) => !boxes[i].checked).map((row) => row.name));
    drawFigures();
  };
  const setAll = (text, checked) => {
    const onclick = () => {
      for (const box of boxes) box.checked = checked;
      apply();
    };
    return createElement("button", { id: "show-" + text, onclick }, text);
  };
  const labels = data.rows.map((row, i) => createElement("label", { onchange: apply }, boxes[i], createLineSample(row), row.name));
  byId("legend").replaceChildren(...(labels.length > 4 ? [setAll("all", true), setAll("none", false)] : []), ...labels);

  const axes = data.figures[0].x.map(({ name, label }) => {
    const onchange = () => {
      view.axis = name;
      drawFigures();
    };
    const radio = createElement("input", { type: "radio", name: "axis", id: "axis-" + name, checked: name === view.axis, onchange });
    return createElement("label", {}, radio, label.replace(/ \(.*/, ""));
  });
  byId("axes").replaceChildren(...(axes.length > 1 ? axes : []));

  const bands = byId("bands");
  bands.checked = view.hasBands;
  bands.onchange = () => {
    view.hasBands = bands.checked;
    drawFigures();
  };
  if (!data.figures.some((figure) => figure.lines?.some((l) => l.margin))) bands.parentElement.style.display = "none";
}

function sortTable(table) {
  const { column, sign } = view.order.get(table.id);
  const numeric = table.tHead.rows[0].cells[column]?.classList.contains("number");
  if (numeric === undefined) return;
  const compare = (a, b) => {
    if (!numeric) return sign * (a.textContent - b.textContent || a.textContent.localeCompare(b.textContent, "en", { numeric: true }));
    return ("value" in b.dataset) - ("value" in a.dataset) || sign * (a.dataset.value - b.dataset.value) || 0; // no value comes last
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  for (const th of table.tHead.rows[0].cells) {
    th.ariaSort = th.cellIndex === column ? (sign > 0 ? "ascending" : "descending") : null;
  }
}

function makeSortable(table) {
  for (const th of table.tHead.rows[0].cells) {
    const onclick = () => {
      view.order.set(table.id, { column: th.cellIndex, sign: th.ariaSort === "ascending" ? -1 : 1 });
      sortTable(table);
    };
    th.replaceChildren(createElement("button", { id: `${table.id}-${th.cellIndex}`, onclick }, th.textContent));
  }
  if (view.order.has(table.id)) sortTable(table);
}

function showFigures() {
  if (!data.figures) return;
  byId("figures").hidden = false;
  addControls();
  drawFigures();
}

function initializePage() {
  for (const plot of plots.values()) plot.destroy();
  plots.clear();
  charts.clear();
  resizer.disconnect();
  data = JSON.parse(byId("data").textContent);
  document.querySelectorAll("table").forEach(makeSortable);
  showFigures();
}

dark.addEventListener("change", showFigures);
addEventListener("beforeprint", () => [...charts.keys()].forEach(drawIn));
initializePage();
