// What the tensors are for: at the peak, by module, and through one step.

/** The most lasting at the bottom, each with its colour. */
const ROLES = Object.entries({ other: "other", parameters: "s1", buffers: "s5", optimizer: "s2", gradients: "s3", activations: "s6", temporaries: "s4" });

function drawPhases({ ctx, bbox }, { events, phases }, position) {
  const scale = devicePixelRatio;
  let [shown, freeFrom] = [null, 0];
  ctx.save();
  Object.assign(ctx, { font: `600 ${11 * scale}px system-ui, sans-serif`, textAlign: "left", textBaseline: "top", fillStyle: colour("text") });
  phases.forEach((phase, at) => {
    if (!phase || phase === shown) return;
    const [x, width] = [position(events[at]), ctx.measureText(phase).width + 8 * scale];
    shown = phase;
    if (x < freeFrom) return;
    ctx.fillRect(x, bbox.top, scale, bbox.height);
    ctx.fillText(phase, Math.min(x, bbox.left + bbox.width - width) + 4 * scale, bbox.top);
    freeFrom = x + width;
  });
  ctx.restore();
}

function stepChart(step) {
  const box = h("div.step", { role: "img", "aria-label": "One step's memory, stacked by role" });
  const stacked = [];
  for (const [role] of ROLES) stacked.push(step.roles.map((roles, at) => roles[role] + (stacked.at(-1)?.[at] ?? 0)));
  const area = ([, name]) => ({ points: { show: false }, paths: uPlot.paths.stepped({ align: 1 }), fill: () => colour(name), width: 0 });
  const options = {
    height: 240,
    cursor: { show: false },
    scales: { x: { time: false }, y: { range: (_, least, most) => [0, (most || 1) * 1.15] } },
    axes: [axis({ size: 26, space: 80, grid: { show: false } }), byteAxis()],
    series: [{}, ...[...ROLES].reverse().map(area)],
    hooks: { draw: [(plot) => drawPhases(plot, step, (event) => plot.valToPos(event, "x", true))] },
  };
  chart(box, options, [step.events, ...stacked.reverse()]);
  return box;
}

function modulesTable(modules) {
  const row = (module) =>
    h(
      "tr",
      h("td.wide", h("code", module.name), module.instances > 1 && h("span.faint", ` ×${module.instances}`)),
      cell("td.right", "parameters", figure(module.parameter_bytes)),
      cell("td.right", "activations", figure(module.activation_bytes)),
    );
  return h("table.stacks", h("thead", h("tr", h("th", "Module"), h("th.right", "Parameters"), h("th.right", "Activations"))), h("tbody", modules.map(row)));
}

function roles(process, { contents, step }) {
  if (!contents) return null;
  const part = ([role, name]) => contents.roles[role] > 0 && h("span", swatch(name), `${role} `, figure(contents.roles[role]));
  const refused = process.death?.fate === "out of memory";
  return h(
    "section.card.roles",
    h("header", h("h2", "What it is for"), h("span.faint", `at the peak${contents.phase ? `, in ${contents.phase}` : ""}`)),
    h("div.parts", ROLES.map(part)),
    step && [stepChart(step), h("p.faint", `${refused ? "Up to the refusal" : "From one backward() to the next"}, by the number of allocations and frees`)],
    contents.modules.length > 0 && h("details", h("summary", "By module"), modulesTable(contents.modules)),
  );
}
