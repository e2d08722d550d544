// The processes side by side, so that the odd one stands out.

const fullName = (process) => process.name + (process.node ? ` on ${process.node}` : "");

/** Returns the section, and the function that marks one process as open. */
function processTable(processes, open) {
  const flags = (process) => [process.death && h("span.rate.fate", process.death.fate), process.leaks && h("span.rate", "leak")];
  const bySpace = (process, bytes, words) =>
    process.spaces.filter((space) => bytes(space) > 0).map((space) => h("div", h("span.faint", `${space.name} `), figure(bytes(space), words)));
  const columns = {
    Process: ["wide", (process) => [h("div.beside-line", h("button", { onclick: () => open(process) }, fullName(process)), flags(process)), h("code.faint.source", process.command)]],
    Ran: ["right", (process) => [h("div", duration(process.seconds)), h("div.faint", process.ended)]],
    Steps: ["right", (process) => process.step_count !== null && count(process.step_count)],
    Peak: ["right", (process) => bySpace(process, (space) => space.peak)],
    Growth: ["right", (process) => bySpace(process, (space) => space.growth.bytes, signed)],
  };
  const rows = processes.map((process) => h("tr", Object.entries(columns).map(([name, [kind, show]]) => cell(`td.${kind}`, name, show(process)))));
  const headings = Object.entries(columns).map(([name, [kind]]) => h(`th.${kind}`, { scope: "col" }, name));
  const section = h(
    "section.card.processes",
    h("header", h("h2", "Processes"), h("span.faint", "those that died or leak come first")),
    h("div.area", h("table.stacks", h("thead", h("tr", headings)), h("tbody", rows))),
  );
  return [section, (process) => rows.forEach((row, index) => row.setAttribute("aria-current", processes[index] === process))];
}
