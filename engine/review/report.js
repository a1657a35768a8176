"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 100;
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

// Strings become text nodes, so no name is ever parsed as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A long relation is told apart by its end, and a long entity by its start.
function label(text, x, y, room, kind, keepEnd) {
  const letters = [...text], most = Math.floor(room / 6);
  const cut = keepEnd ? ["\u2026", ...letters.slice(1 - most)] : [...letters.slice(0, most - 1), "\u2026"];
  return svg("text", { x, y, class: kind }, letters.length > most ? cut.join("") : text, svg("title", {}, text));
}

function drawPaths(explanation) {
  if (!explanation) return html("span", { class: "quiet" }, "unknown name");
  const [paths, contexts] = explanation;
  if (!paths.length) {
    const around = ([, entity, roles]) =>
      `${entity}: ${roles.map(([relation, , facts]) => `${relation} \u00d7${facts}`).join(", ") || "no other facts"}`;
    return html("span", { class: "quiet" }, `No path; judged on context. ${contexts.map(around).join(". ")}`);
  }
  const width = 620, left = 44, lane = 38;
  const picture = svg("svg", { width, height: lane * paths.length, role: "img", class: "paths" });
  paths.forEach(([weight, start, steps], place) => {
    const y = lane * place + 17, gap = (width - left - 6) / steps.length;
    picture.append(svg("text", { x: 0, y: y + 4, class: "faint start" }, percent(weight)));
    picture.append(svg("circle", { cx: left, cy: y, r: 3.5, class: "first" }));
    picture.append(label(start, left - 4, y + 16, gap / 2, "start"));
    steps.forEach(([relation, backward, entity], step) => {
      const from = left + gap * step, to = from + gap, last = step === steps.length - 1;
      const tip = backward ? from + 5 : to - 5, base = tip + (backward ? 8 : -8);
      picture.append(
        svg("line", { x1: from + 6, x2: to - 6, y1: y, y2: y, class: "first", "stroke-width": 1 + 2 * weight }),
        svg("polygon", { points: `${tip},${y} ${base},${y - 3.5} ${base},${y + 3.5}`, class: "first" }),
        label(relation, from + gap / 2, y - 5, gap - 16, "faint", true),
        svg("circle", { cx: to, cy: y, r: 3.5, class: last ? "second" : "first" }),
        label(entity, last ? to + 4 : to, y + 16, last ? gap / 2 : gap - 14, last ? "end" : ""),
      );
    });
  });
  return picture;
}

function cell(value, column) {
  if (typeof value === "string") return html("td", {}, value);
  const text = value === null ? "" : column === "probability" ? percent(value)
    : /rank|queries/.test(column) ? value.toLocaleString("en") : value.toFixed(2);
  return html("td", { class: "number" }, text);
}

// Rows are {cells, picture}. Returns a function that shows those which pass a test.
function sortableTable(table, columns, rows, drawn) {
  let order = rows, keep = () => true, limit = Infinity;
  const body = html("tbody", {});
  const headings = columns.map((name, column) => {
    const numeric = rows.some((row) => typeof row.cells[column] === "number");
    const heading = html("th", numeric ? { class: "number" } : {}, html("button", { type: "button" }, name));
    heading.onclick = () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const compare = numeric ? (a, b) => (a ?? Infinity) - (b ?? Infinity) || 0 : new Intl.Collator().compare;
      order = [...rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column]));
      show(keep, limit);
    };
    return heading;
  });
  function show(test, most) {
    [keep, limit] = [test, most];
    const kept = order.filter(keep);
    body.replaceChildren(...kept.slice(0, limit).map((row) => (row.node ??= html("tr", {},
      ...row.cells.map((value, column) => cell(value, columns[column])),
      ...(drawn ? [html("td", {}, row.picture())] : [])))));
    return kept.length;
  }
  table.append(html("thead", {}, html("tr", {}, ...headings, ...(drawn ? [html("th", {}, "why")] : []))), body);
  return show;
}

function drawCalibration(calibration) {
  const size = 250, x = (share) => 48 + size * share, y = (share) => 8 + size * (1 - share);
  const plot = svg("svg", { width: size + 70, height: size + 50, role: "img" }, svg("title", {}, "Calibration"));
  for (const tick of [0, 0.25, 0.5, 0.75, 1]) {
    plot.append(
      svg("path", { d: `M${x(0)},${y(tick)}h${size}M${x(tick)},${y(0)}v${-size}`, class: "grid" }),
      svg("text", { x: x(tick), y: y(0) + 15, class: "faint" }, `${100 * tick}%`),
      svg("text", { x: x(0) - 5, y: y(tick) + 3, class: "faint end" }, `${100 * tick}%`),
    );
  }
  plot.append(
    svg("path", { d: `M${x(0)},${y(0)}L${x(1)},${y(1)}`, class: "grid", "stroke-dasharray": 4, "stroke-width": 2 }),
    svg("text", { x: x(0.5), y: y(0) + 32 }, "probability given"),
    svg("text", { transform: `translate(8,${y(0.5)}) rotate(-90)` }, "share that was true"),
  );
  [["top1", "first", "best answer"], ["top10", "second", "best ten"]].forEach(([key, kind, name], place) => {
    const { bins, ece } = calibration[key];
    plot.append(
      svg("polyline", { points: bins.map((bin) => `${x(bin.probability)},${y(bin.true)}`).join(" "), class: kind }),
      ...bins.map((bin) => svg("circle", { cx: x(bin.probability), cy: y(bin.true), r: 1.5 + Math.log10(bin.answers + 1), class: kind },
        svg("title", {}, `${bin.answers} answers, ${percent(bin.true)} true`))),
      svg("text", { x: x(0.03), y: y(0.95) + 15 * place, class: `${kind} start` }, `${name}: off by ${percent(ece)}`),
    );
  });
  return plot;
}

function showAccuracy(summary) {
  const metrics = ["queries", "mrr", "hits@1", "hits@10"];
  const rows = Object.entries(summary.by_relation)
    .map(([name, each]) => ({ cells: [name, ...metrics.map((metric) => each[metric])] }))
    .sort((a, b) => b.cells[1] - a.cells[1]);
  sortableTable(byId("relations"), ["relation", ...metrics], rows, false)(() => true, Infinity);
  byId("overall").append(`Over ${summary.queries.toLocaleString("en")} queries, the true answer came first in ` +
    `${percent(summary["hits@1"])} and in the best ten in ${percent(summary["hits@10"])}. The MRR is ${summary.mrr.toFixed(3)}.`);
  byId("calibration").append(summary.calibration ? drawCalibration(summary.calibration) : "Not measured under this protocol.");
}

function showFacts() {
  const relationAt = data.columns.indexOf("relation");
  const rows = data.rows.map((cells, row) => ({
    cells,
    text: cells.filter((value) => typeof value === "string").join("\n").toLowerCase(),
    picture: () => drawPaths(data.explanations[row]),
  }));
  const show = sortableTable(byId("facts"), data.columns, rows, true);
  const relations = [...new Set(data.rows.map((cells) => cells[relationAt]))].sort();
  byId("relation").append(...relations.map((name) => html("option", { value: name }, name)));
  let limit = PAGE;
  function update() {
    const words = byId("filter").value.toLowerCase().split(/\s+/), relation = byId("relation").value;
    const count = show((row) =>
      (!relation || row.cells[relationAt] === relation) && words.every((word) => row.text.includes(word)), limit);
    const rest = data.total > rows.length ? ` on this page, of ${data.total.toLocaleString("en")} in all` : "";
    byId("count").textContent = `${count.toLocaleString("en")} of ${rows.length.toLocaleString("en")} facts${rest}`;
    byId("more").hidden = count <= limit;
  }
  byId("filter").oninput = byId("relation").onchange = () => { limit = PAGE; update(); };
  byId("more").onclick = () => { limit += 5 * PAGE; update(); };
  update();
}

for (const id of ["lead", "source", "basis"]) byId(id).append(data[id]);
if (data.accuracy) showAccuracy(data.accuracy);
showFacts();
