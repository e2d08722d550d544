// What the charts share.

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
