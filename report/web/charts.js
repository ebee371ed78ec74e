"use strict";

// Draws the figures of figure.go. uPlot's second mode gives each line its own x values.

const dark = matchMedia("screen and (prefers-color-scheme: dark)");
const getColor = (lineStyle) => (dark.matches ? lineStyle.dark : lineStyle.light);
const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name);
const formatNumber = (value, digits) => (Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(digits))));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const integerSteps = [...Array(10).keys()].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
const font = "12px system-ui, sans-serif";

// Children that are strings become text, never markup.
function createElement(tag, properties, ...children) {
  const e = Object.assign(document.createElement(tag), properties);
  e.append(...children);
  return e;
}

function createLineSample(lineStyle) {
  const canvas = createElement("canvas", { className: "sample", width: 52, height: 16 });
  const ctx = Object.assign(canvas.getContext("2d"), { strokeStyle: getColor(lineStyle), lineWidth: 4 });
  ctx.setLineDash(lineStyle.dash.map((length) => 4 * length));
  ctx.stroke(new Path2D("M0 8H52"));
  return canvas;
}

// findNearest returns the index of the value closest to x. The values are sorted.
function findNearest(values, x) {
  let low = 0;
  for (let high = values.length - 1; low < high; ) {
    const middle = (low + high) >> 1;
    if (values[middle] + values[middle + 1] < 2 * x) low = middle + 1;
    else high = middle;
  }
  return low;
}

function axis(label, more) {
  return {
    label,
    font,
    labelFont: font,
    labelSize: 20,
    gap: 3,
    stroke: getThemeColor("muted"),
    grid: { stroke: getThemeColor("rule"), width: 1 },
    ticks: { show: false },
    values: (_, splits) => splits.map((value) => formatNumber(value, 8)),
    ...more,
  };
}

// getAxisWidth returns the width that the y axis's longest label needs.
const getAxisWidth = (_, values) => 12 + 7 * Math.max(2, ...(values ?? []).map((text) => text.length));

// A kind of chart gives its ranges and axes, its series, what to paint under them, the x values that the keyboard
// stops at, and the text for a point.
function linesChart(figure, rows, view) {
  const x = Math.max(0, figure.x.findIndex((a) => a.name === view.axis));
  const lines = figure.lines.filter((l) => l.x[x].length && !view.hidden.has(rows[l.row].name));
  const low = Math.min(...lines.map((l) => (view.hasBands ? l.low : Math.min(...l.y))));
  const high = Math.max(...lines.map((l) => (view.hasBands ? l.high : Math.max(...l.y))));
  const pad = (high - low || Math.abs(high) || 1) / 40;
  const end = Math.max(0, ...lines.map((l) => l.x[x].at(-1)));
  const width = lines.length > 12 ? 1 : 2;
  const steps = figure.x[x].name === "round" ? { incrs: integerSteps } : {};
  return {
    x: [0, end || 1],
    y: lines.length ? [low - pad, high + pad] : [0, 1],
    axes: [
      axis(figure.x[x].label, { size: 26, grid: { show: false }, ...steps }),
      axis(figure.y, { size: getAxisWidth, space: 26 }),
    ],
    series: lines.map((l) => ({
      data: [l.x[x], l.y],
      stroke: getColor(rows[l.row]),
      width,
      dash: rows[l.row].dash.map((length) => length * width * devicePixelRatio),
    })),
    stops: lines.find((l) => l.x[x].at(-1) === end)?.x[x] ?? [],

    paint(ctx, at) {
      for (const l of lines) {
        const color = getColor(rows[l.row]);
        Object.assign(ctx, { fillStyle: color, strokeStyle: color, lineWidth: devicePixelRatio / 2 }).setLineDash([]);
        if (view.hasBands && l.margin) {
          const getEdge = (side) => l.margin.map((margin, i) => at(l.x[x][i], clamp(l.y[i] + side * margin, l.low, l.high)));
          ctx.beginPath();
          for (const point of [...getEdge(1), ...getEdge(-1).reverse()]) ctx.lineTo(...point);
          // Overlapping bands stay light, and their outlines tell them apart.
          Object.assign(ctx, { globalAlpha: Math.min(0.16, 0.35 / lines.length) }).fill();
          Object.assign(ctx, { globalAlpha: 0.5 }).stroke();
        }
        if (l.y.length === 1) {
          ctx.beginPath();
          ctx.arc(...at(l.x[x][0], l.y[0]), 4 * devicePixelRatio, 0, 2 * Math.PI);
          Object.assign(ctx, { globalAlpha: 1 }).fill();
        }
      }
    },

    read(atX, atY) {
      const points = lines.map((l) => ({ l, i: findNearest(l.x[x], atX) })).map((p) => ({ ...p, x: p.l.x[x][p.i], y: p.l.y[p.i] }));
      const closest = (key, to) => (a, b) => Math.abs(a[key] - to) - Math.abs(b[key] - to);
      const head = points.sort(closest("x", atX))[0];
      if (!head) return [];
      const listed = points.sort(closest("y", atY)).slice(0, 8).sort((a, b) => b.y - a.y);
      return [
        [createElement("b", {}, `${figure.x[x].label}: ${formatNumber(head.x, 4)}`)],
        ...listed.map((p) => [
          createLineSample(rows[p.l.row]),
          createElement("span", {}, p.l.name + (p.x === head.x ? "" : ` at ${formatNumber(p.x, 4)}`)),
          createElement("b", {}, formatNumber(p.y, 4)),
          p.l.margin?.[p.i] == null ? "" : ` ± ${formatNumber(p.l.margin[p.i], 2)}`,
        ]),
      ];
    },
  };
}

function gridChart({ grid, x, y }) {
  const step = Math.ceil(grid.labels.length / 12);
  const marked = [...grid.labels.keys()].filter((i) => i % step === 0);
  return {
    x: [0.5, grid.clients.length + 0.5],
    y: [-0.5, grid.labels.length - 0.5],
    axes: [
      axis(x[0].label, { size: 26, grid: { show: false }, incrs: integerSteps }),
      axis(y, { size: getAxisWidth, grid: { show: false }, splits: () => marked, values: () => marked.map((i) => grid.labels[i].slice(0, 14)) }),
    ],
    series: [],
    stops: grid.clients.map((_, i) => i + 1),
    stepY: 1,

    paint(ctx, at) {
      ctx.fillStyle = getThemeColor("accent");
      grid.shares.forEach((fractions, client) =>
        fractions.forEach((fraction, label) => {
          const [left, top] = at(client + 0.54, label + 0.46);
          const [right, bottom] = at(client + 1.46, label - 0.46);
          ctx.globalAlpha = Math.max(Math.sqrt(fraction), 0.03); // the square root makes rare labels visible
          ctx.fillRect(left, top, right - left, bottom - top);
        }),
      );
    },

    read(atX, atY) {
      const client = clamp(Math.round(atX) - 1, 0, grid.clients.length - 1);
      const label = clamp(Math.round(atY), 0, grid.labels.length - 1);
      return [
        [createElement("b", {}, `Client ${grid.clients[client]}`), `${grid.sizes[client]} examples`],
        [createElement("span", {}, `Label ${grid.labels[label]}`), createElement("b", {}, formatNumber(100 * grid.shares[client][label], 3) + "%")],
      ];
    },
  };
}

// drawChart fills box with a chart, and returns its uPlot.
function drawChart(box, chart) {
  const tip = createElement("div", { className: "tip", role: "status" });
  const facets = [{ scale: "x" }, { scale: "y" }];
  const series = chart.series.length ? chart.series : [{ data: [chart.x, chart.y], show: false }];
  const limits = ([min, max]) => ({ min, max });
  const scale = (range) => ({ time: false, auto: false, ...limits(range) });
  const plot = new uPlot(
    {
      mode: 2,
      width: box.clientWidth,
      height: box.clientHeight,
      padding: [10, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: true, y: true, dist: 8 }, bind: { dblclick: () => null } },
      scales: { x: scale(chart.x), y: scale(chart.y) },
      axes: chart.axes,
      series: [{}, ...series.map(({ data, ...style }) => ({ ...style, facets, paths: uPlot.paths.linear(), points: { show: false } }))],
      hooks: { drawAxes: [(u) => paint(u, chart)], setCursor: [(u) => showTooltip(u, chart, tip)] },
    },
    [null, ...series.map((s) => s.data)],
    box,
  );
  box.append(tip);
  const reset = () => {
    plot.setScale("x", limits(chart.x));
    plot.setScale("y", limits(chart.y));
  };
  box.ondblclick = reset;
  box.onblur = () => plot.setCursor({ left: -10, top: -10 });
  box.onkeydown = (event) => {
    if (event.key === "Escape") reset();
    else if (moveCursor(plot, chart, event)) event.preventDefault();
  };
  return plot;
}

function paint(u, chart) {
  const { ctx, bbox } = u;
  ctx.save();
  ctx.clip(new Path2D(`M${bbox.left} ${bbox.top}h${bbox.width}v${bbox.height}h${-bbox.width}z`));
  chart.paint(ctx, (x, y) => [u.valToPos(x, "x", true), u.valToPos(y, "y", true)]);
  ctx.restore();
}

function showTooltip(u, chart, tip) {
  const { left, top } = u.cursor;
  const lines = left < 0 ? [] : chart.read(u.posToVal(left, "x"), u.posToVal(top, "y"));
  tip.replaceChildren(...lines.map((parts) => createElement("div", {}, ...parts)));
  const x = u.over.offsetLeft + left;
  const beside = x + 14 + tip.offsetWidth < u.width ? x + 14 : x - 14 - tip.offsetWidth;
  tip.style.left = Math.max(beside, 0) + "px";
  tip.style.top = clamp(top + 24, 0, Math.max(u.height - tip.offsetHeight, 0)) + "px";
}

// moveCursor moves the cursor for a key, and reports whether it handled the key.
function moveCursor(u, chart, { key, shiftKey }) {
  const stride = shiftKey ? 10 : 1;
  const move = { ArrowLeft: [-stride, 0], ArrowRight: [stride, 0], ArrowUp: [0, 1], ArrowDown: [0, -1], Home: [-Infinity, 0], End: [Infinity, 0] }[key];
  if (!move || !chart.stops.length) return false;
  const [low, high] = chart.y;
  const { left, top } = u.cursor;
  const from = left < 0 ? -1 : findNearest(chart.stops, u.posToVal(left, "x"));
  const y = (left < 0 ? (low + high) / 2 : u.posToVal(top, "y")) + move[1] * (chart.stepY ?? (high - low) / 20);
  const x = chart.stops[clamp(from + move[0], 0, chart.stops.length - 1)];
  u.setCursor({ left: clamp(u.valToPos(x, "x"), 0, u.over.clientWidth), top: clamp(u.valToPos(y, "y"), 0, u.over.clientHeight) });
  return true;
}
