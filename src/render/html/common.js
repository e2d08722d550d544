// What every part of the page uses. Strings only ever become text nodes, never markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

/** `h("div.card", {title: "…"}, child, …)`. Empty children are skipped. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element[name] = value;
      else if (name === "style") Object.assign(element.style, value);
      else element.setAttribute(name, value);
    }
  }
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter(Boolean));
  return element;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const count = (number) => number.toLocaleString("en-US");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const swatch = (name) => h("i.swatch", { style: { background: `var(--${name})` } });

/** As in the text report: never above MiB, which is what nvidia-smi shows. */
function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const [value, unit] = bytes < 1048064 ? [bytes / 1024, "KiB"] : [bytes / 1048576, "MiB"];
  return `${value < 99.95 ? value.toFixed(value < 9.995 ? 2 : 1) : count(Math.round(value))} ${unit}`;
}

const signed = (bytes) => (bytes ? (bytes < 0 ? "−" : "+") + size(Math.abs(bytes)) : "0");

function duration(seconds) {
  const [value, unit] = seconds < 600 ? [seconds, "s"] : seconds < 36000 ? [seconds / 60, "min"] : [seconds / 3600, "h"];
  return `${Number(value.toFixed(value < 100 ? 2 : 1))} ${unit}`;
}

/** The last entry of a process's timeline at or before a time. */
const entryAt = (process, time) => Math.max(0, process.times.findLastIndex((other) => other <= time));

/** A size that shows its exact bytes when pointed at. */
const figure = (bytes, words = size) => h("span.figure", { title: `${count(bytes)} bytes`, "data-bytes": bytes }, words(bytes));

/** Buttons of which one is pressed. */
function choice(label, options, chosen, choose) {
  const buttons = options.map(([value, text]) => {
    const onclick = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      choose(value);
    };
    const button = h("button", { "aria-pressed": value === chosen, onclick }, text);
    return button;
  });
  return h("div.choice", { role: "group", "aria-label": label }, buttons);
}

const AXIS_FONT = "12px system-ui, sans-serif";
const BYTE_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);

/** Colours are functions, so that a redraw follows the theme. */
function axis(options) {
  const grid = { stroke: () => colour("grid"), width: 1 };
  return { stroke: () => colour("faint"), font: AXIS_FONT, grid, ticks: { show: false }, ...options };
}

function timeAxis(options) {
  const values = (_, splits) => splits.map((time) => (splits.at(-1) < 600 ? `${+time.toFixed(6)} s` : duration(time)));
  return axis({ values, size: 26, space: 80, ...options });
}

const byteAxis = () =>
  axis({ incrs: BYTE_STEPS, size: 76, values: (_, splits) => splits.map((bytes) => size(bytes).replace(/\.0+ /, " ")) });

const fromZero = (_, least, most) => [0, (most || 1) * 1.08];
/** Each chart on the page, with the observer that keeps it to its box's width. */
const charts = new Map();

function chart(box, options, series) {
  const plot = new uPlot({ width: box.clientWidth || 400, legend: { show: false }, ...options }, series, box);
  const observer = new ResizeObserver(() => {
    const width = box.clientWidth;
    if (width && width !== plot.width) plot.setSize({ width, height: options.height });
  });
  observer.observe(box);
  charts.set(plot, observer);
  return plot;
}

function dropChartsIn(element) {
  for (const [plot, observer] of charts) {
    if (!element.contains(plot.root)) continue;
    observer.disconnect();
    plot.destroy();
    charts.delete(plot);
  }
}
