// Puts the page together.

function explorer() {
  const [tabs, views] = [h("div"), h("div.views")];

  function showSpace(process, space) {
    dropChartsIn(views);
    const [table, select] = sitesTable(space);
    fill(views, timeline(process, space, select), sums(process), flame(process, space), table);
  }

  function showProcess(process) {
    const weight = (space) => [space.leak, space.name.startsWith("cuda"), space.name !== "heap", space.peak];
    const heavier = (a, b) => weight(a).map((value, index) => weight(b)[index] - value).find(Boolean) ?? 0;
    const [first] = [...process.spaces].sort(heavier);
    const options = process.spaces.map((space) => [space, [space.name, h("span.faint", ` ${size(space.peak)}`)]]);
    fill(tabs, choice("Space, with its peak", options, first, (space) => showSpace(process, space)));
    showSpace(process, first);
  }

  const processes = data.processes.filter((process) => process.spaces.length && process.times.length);
  if (!processes.length) return null;
  const onchange = ({ target }) => showProcess(processes[target.selectedIndex]);
  const picker = h("select", { "aria-label": "Process", onchange }, processes.map((process) => h("option", process.name)));
  showProcess(processes[0]);
  const omitted = data.omitted > 0 && h("span.faint", `and ${count(data.omitted)} more; report on a process's own file to see it`);
  return h("div.explorer", h("nav", tabs, processes.length > 1 && picker, omitted), views);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  for (const plot of charts.keys()) plot.redraw(false);
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
document.title = `${data.diagnosis.word}: ${data.diagnosis.command}`;
fill(
  document.querySelector("main"),
  h(
    "header.top",
    h("b", "leakline"),
    h("code.faint", data.diagnosis.command),
    h("button.theme", { onclick: () => setTheme(document.documentElement.dataset.theme === "light") }, "Light / dark"),
  ),
  diagnosis(data.diagnosis),
  explorer(),
  h("details.card", h("summary", "The report as text"), h("pre.text", data.text)),
);
