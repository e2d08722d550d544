// One space over time, stacked by site, and what grew in the chosen stretch.

const PALETTE = ["s1", "s2", "s3", "s4", "s5", "s6"];
/** A gauge this many times the peak would flatten the rest, so it starts hidden. */
const DWARFS = 5;
/** A site with less than this part of the peak gets no colour, and the time before there is that much is cut. */
const NEGLIGIBLE = 0.01;

/** Gives each site its `values` and `floors` over time, and the most telling ones a `colour`. Returns those, bottom first. */
function layersOf(process, space) {
  const spread = (changes) => changes.reduce((values, [at, bytes]) => values.fill(bytes, at), process.times.map(() => 0));
  for (const site of space.sites) {
    site.values ??= spread(site.changes);
    site.floors ??= spread(site.floorChanges);
  }
  const highest = (site) => Math.max(...site.values);
  const ranked = space.sites.filter((site) => site.leak || highest(site) > space.peak * NEGLIGIBLE).sort((a, b) => b.leak - a.leak || highest(b) - highest(a));
  const colours = ranked[0]?.leak ? ["leak", ...PALETTE] : PALETTE;
  const layers = ranked.slice(0, colours.length);
  layers.forEach((site, index) => (site.colour = colours[index]));
  const values = space.bytes.map((bytes, at) => Math.max(0, bytes - sum(layers.map((site) => site.values[at]))));
  const other = { place: "other lines", colour: "other", values };
  // What moves goes on top, where it does not shake the rest.
  const travel = (site) => sum(site.changes.map(([, bytes], index) => Math.abs(bytes - (site.changes[index - 1]?.[1] ?? 0))));
  return [other, ...layers.sort((a, b) => a.leak - b.leak || travel(a) - travel(b))];
}

function gaugesOf(process, space) {
  const gauges = [
    { place: "highest between readings", values: space.ceilings, colour: "faint", width: 1, paths: uPlot.paths.stepped({ align: -1 }) },
    { place: "reserved", values: space.reserved, colour: "text", width: 1.5, dash: [6, 4] },
    { place: "nvidia-smi, last reading", values: space.nvml, colour: "text", width: 2 },
    { place: "RSS", values: space.nvml ? null : process.rss, colour: "text", width: 2 },
  ].filter((gauge) => gauge.values?.some(Boolean));
  return gauges.map((gauge) => ({ ...gauge, show: Math.max(...gauge.values) <= DWARFS * space.peak }));
}

function drawMarks(plot, marks) {
  const [{ ctx, bbox }, scale] = [plot, devicePixelRatio];
  let freeFrom = 0;
  ctx.save();
  Object.assign(ctx, { font: `600 ${11 * scale}px system-ui, sans-serif`, textAlign: "left", textBaseline: "top" });
  for (const [time, name] of marks.filter(([time]) => time >= plot.scales.x.min && time <= plot.scales.x.max)) {
    const [x, width] = [plot.valToPos(time, "x", true), ctx.measureText(name).width + 8 * scale];
    const left = x + width > bbox.left + bbox.width ? x - width : x;
    const labelled = left >= freeFrom;
    ctx.fillStyle = colour(name === "oom" ? "bad" : "faint");
    ctx.fillRect(x - scale / 2, bbox.top, scale, labelled || name === "oom" ? bbox.height : 4 * scale);
    if (!labelled) continue;
    ctx.fillText(name, left + 4 * scale, bbox.top + 6 * scale);
    freeFrom = left + width + 8 * scale;
  }
  ctx.restore();
}

function timelineChart(box, process, layers, gauges, hooks) {
  const stacked = [];
  for (const layer of layers) stacked.push(layer.values.map((bytes, at) => bytes + (stacked.at(-1)?.[at] ?? 0)));
  const common = { points: { show: false }, paths: uPlot.paths.stepped({ align: 1 }) };
  const area = (layer) => ({ ...common, fill: () => colour(layer.colour), width: 0 });
  const line = ({ width, dash, show, paths = common.paths, colour: name }) => ({ ...common, stroke: () => colour(name), width, dash, show, paths });
  const stepAt = (time) => process.steps[entryAt(process, time)];
  const steps = (_, splits) => splits.map((time) => (stepAt(time) ? `step ${count(stepAt(time))}` : ""));
  const options = {
    height: 320,
    cursor: { y: false, points: { show: false } },
    scales: { x: { time: false }, y: { range: fromZero } },
    axes: [timeAxis(), byteAxis(), ...(process.steps.length ? [timeAxis({ scale: "x", side: 0, values: steps, grid: { show: false } })] : [])],
    // Each area is painted over the taller ones before it.
    series: [{}, ...[...layers].reverse().map(area), ...gauges.map(line)],
    hooks: { ...hooks, draw: [(plot) => drawMarks(plot, process.marks)] },
  };
  return chart(box, options, [process.times, ...stacked.reverse(), ...gauges.map((gauge) => gauge.values)]);
}

function stretchInWords(process, [from, to]) {
  const steps = process.steps[to] ? `, steps ${count(process.steps[from])} to ${count(process.steps[to])}` : "";
  return `${duration(process.times[from])} to ${duration(process.times[to])}${steps}`;
}

/**
 * How to measure a site's change between two entries. Over several steps it is the floor of the last two against
 * that of the first two, since the entries may fall anywhere inside a step.
 */
function measure({ steps }, space, [from, to]) {
  const firstEnd = steps.findIndex((step) => step >= steps[from] + 2);
  const lastStart = steps.findLastIndex((step) => step <= steps[to] - 2);
  if (!steps[from] || firstEnd < 0 || lastStart < firstEnd) {
    return { change: (site) => site.values[to] - site.values[from], total: space.bytes[to] - space.bytes[from] };
  }
  const floor = (site, after, until) => Math.min(...site.floors.slice(after + 1, until + 1));
  const change = (site) => floor(site, lastStart, to) - floor(site, from, firstEnd);
  return { change, total: sum(space.sites.map(change)), byFloor: true };
}

function whatGrew(space, { change, total, byFloor }, title, about) {
  const grown = space.sites.filter((site) => change(site) > 0).sort((a, b) => change(b) - change(a));
  const shown = grown.slice(0, 5);
  const row = (bytes, ...cells) => h("tr", h("td.right", figure(bytes, signed)), h("td.wide", cells));
  const siteRow = (site) =>
    row(change(site), swatch(site.colour ?? "other"), h("code", site.place), site.holder && h("code.faint", `  ${site.holder}`));
  const rest = total - sum(shown.map(change));
  return [
    h("h3", `${title} `, h("span.faint", about, byFloor && "; the floor of the last two steps against the first two")),
    h("table", shown.map(siteRow), rest !== 0 && row(rest, h("span.faint", "all other lines")), row(total, h("b", "in all"))),
  ];
}

/** `selected` is given each site's change, as a function, whenever the stretch moves. */
function timeline(process, space, selected) {
  const [layers, gauges, { times }] = [layersOf(process, space), gaugesOf(process, space), process];
  const whole = [times[Math.max(0, space.ceilings.findIndex((bytes) => bytes > space.peak * NEGLIGIBLE) - 2)], times.at(-1)];
  const [grew, when] = [h("div.grew.scrolls", { "aria-live": "polite" }), h("span.when")];
  const [readings, inputs] = [new Map(), ["From", "To"].map((name) => h("input", { type: "number", step: "any", "aria-label": `${name}, in seconds` }))];

  function read(at) {
    when.textContent = `at ${duration(times[at])}${process.steps[at] ? `, step ${count(process.steps[at])}` : ""}`;
    for (const [series, reading] of readings) reading.textContent = series.values[at] === null ? "unknown" : size(series.values[at]);
  }

  let last = times.length - 1;
  function select(range) {
    const unzoomed = range[0] <= whole[0] && range[1] >= whole[1];
    const stretch = (unzoomed && process.steady ? process.steady : range).map((time) => entryAt(process, time));
    const measured = measure(process, space, stretch);
    const title = `What grew ${!unzoomed ? "in the selection" : process.steady ? "after warm-up" : "in the run"}`;
    fill(grew, whatGrew(space, measured, title, stretchInWords(process, stretch)));
    inputs.forEach((input, index) => (input.value = +range[index].toFixed(3)));
    read((last = stretch[1]));
    selected(measured.change);
  }

  function zoom([from, to]) {
    const span = to - from;
    const min = Math.max(whole[0], Math.min(from, whole[1] - span));
    if (span >= whole[1] - whole[0]) plot.setScale("x", { min: whole[0], max: whole[1] });
    else if (span > 0) plot.setScale("x", { min, max: min + span });
  }

  function onkeydown(event) {
    const { min, max } = plot.scales.x;
    const moves = { ArrowLeft: [-1, -1], ArrowRight: [1, 1], "+": [1, -1], "=": [1, -1], "-": [-2, 2], 0: [-1e9, 1e9] }[event.key];
    if (!moves || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    zoom([min, max].map((time, index) => time + (moves[index] * (max - min)) / 4));
  }

  const reading = (series) => readings.set(series, h("span.reading")).get(series);
  const gaugeKey = (gauge, index) => {
    const onclick = ({ currentTarget }) => {
      currentTarget.setAttribute("aria-pressed", (gauge.show = !gauge.show));
      plot.setSeries(1 + layers.length + index, { show: gauge.show });
    };
    const style = { borderTop: `${Math.ceil(gauge.width)}px ${gauge.dash ? "dashed" : "solid"} var(--${gauge.colour})` };
    return h("button.key", { "aria-pressed": gauge.show, title: "Show or hide", onclick }, h("i.swatch.line", { style }), h("span", gauge.place), reading(gauge));
  };
  const layerKey = (layer) => h("div.key", { title: layer.source ?? layer.place }, swatch(layer.colour), h("span", layer.place), reading(layer));
  const legend = h("div.legend", when, gauges.map(gaugeKey).reverse(), [...layers].reverse().map(layerKey));
  const box = h("div.chart", { tabindex: 0, role: "application", "aria-label": "Timeline: arrows pan, + and - zoom, 0 resets", onkeydown });
  const plot = timelineChart(box, process, layers, gauges, {
    setScale: [(plot, key) => key === "x" && select([plot.scales.x.min, plot.scales.x.max])],
    setCursor: [(plot) => read(plot.cursor.idx ?? last)],
  });
  select(whole);
  zoom(whole);
  for (const input of inputs) input.onchange = () => zoom(inputs.map((input) => input.valueAsNumber));
  return h(
    "section.card.timeline",
    h(
      "header",
      h("h2", "Timeline"),
      h("span.faint", "Drag to select a stretch, or use ← → + −"),
      h("div.controls", inputs[0], "to", inputs[1], "s", h("button", { onclick: () => zoom([-Infinity, Infinity]) }, "Reset")),
    ),
    h("div.plot", box, legend),
    grew,
  );
}
