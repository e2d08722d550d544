// The sortable table of sites.

const SITES_AT_FIRST = 12;

/** Returns the section, and a function that takes the way to measure a site's change. */
function sitesTable(space) {
  let [change, sortedBy, descending, all] = [() => 0, "At the peak", true, false];
  const bytes = (value, words) => ({ value, cell: (site) => h("td.right", site.estimated && value(site) !== 0 && "~", figure(value(site), words)) });
  const columns = {
    Line: {
      value: (site) => site.place,
      cell: (site) => h("td.wide", swatch(site.colour ?? "other"), h("code", site.place), site.leak && h("span.rate", "leak"), site.source && h("code.faint.source", site.source)),
    },
    "Held by": { value: (site) => site.holder ?? "", cell: (site) => h("td.holder", h("code", site.holder)) },
    "At the peak": bytes((site) => site.peak),
    "At the end": bytes((site) => site.end),
    Change: bytes((site) => change(site), signed),
    Allocations: { value: (site) => site.allocations, cell: (site) => h("td.right", count(site.allocations)) },
  };
  const isText = (name) => name === "Line" || name === "Held by";
  const headings = Object.keys(columns).map((name) => {
    const onclick = () => {
      [descending, sortedBy] = [name === sortedBy ? !descending : !isText(name), name];
      draw();
    };
    return h(isText(name) ? "th" : "th.right", { scope: "col" }, h("button", { onclick }, name));
  });
  const showAll = () => {
    all = true;
    more.remove();
    draw();
  };
  const [body, more] = [h("tbody"), h("button", { onclick: showAll }, `Show all ${space.sites.length}`)];

  function draw() {
    const { value } = columns[sortedBy];
    const compare = (a, b) => (isText(sortedBy) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    const sorted = [...space.sites].sort((a, b) => compare(value(a), value(b)) * (descending ? -1 : 1));
    fill(body, sorted.slice(0, all ? Infinity : SITES_AT_FIRST).map((site) => h("tr", Object.values(columns).map((column) => column.cell(site)))));
    for (const heading of headings) {
      heading.setAttribute("aria-sort", heading.textContent !== sortedBy ? "none" : descending ? "descending" : "ascending");
    }
  }

  const section = h(
    "section.card.sites",
    h("header", h("h2", "Sites"), h("span.faint", "Change is over the timeline's stretch; ~ marks an estimate")),
    h("div.scrolls", h("table", h("thead", h("tr", headings)), body)),
    space.sites.length > SITES_AT_FIRST && more,
  );
  const select = (chosen) => {
    change = chosen;
    draw();
  };
  return [section, select];
}
