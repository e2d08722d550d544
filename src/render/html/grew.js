// What grew: the report's findings, in all or between two times. Growth is read off their floors, never worked out here.

const GROWERS_SHOWN = 8;

/** A finding's floor at a time; before it was first judged, its first. */
const floorAt = ({ floor }, time) => (floor.findLast(([seconds]) => seconds <= time) ?? floor[0])?.[1] ?? 0;

function stretchInWords(process, times) {
  const [first, last] = times.map((time) => process.steps[entryAt(process, time)]);
  return `${times.map(duration).join(" to ")}${last ? `, steps ${count(first || 1)} to ${count(last)}` : ""}`;
}

function growthRow(bytes, ...cells) {
  return h("tr", h("td.right", figure(bytes, signed)), h("td.wide", h("div.beside-line", cells)));
}

function growthTable(process, space, rises, total) {
  const row = ([part, bytes]) => {
    const site = space.sites[part.row];
    const line = part.frame === null ? h("span.faint", "no one line") : place(process.frames[part.frame]);
    const kind = h(part.leak ? "span.rate" : "span.kind", part.kind.replaceAll("-", " "));
    return growthRow(bytes, h("div.key", swatch(site?.colour ?? "other"), line), kind, site?.holder && h("code.faint", site.holder));
  };
  const shown = rises.slice(0, GROWERS_SHOWN);
  const rest = total - sum(shown.map(([, bytes]) => bytes));
  if (total === 0 && shown.length === 0) return h("p.faint", "The analysis found no growth here.");
  return h("table.growth", shown.map(row), rest !== 0 && growthRow(rest, h("span.faint", "smaller findings")), growthRow(total, h("b", "in all")));
}

/** Lines that hold more at the second time than at the first, as `leakline diff` would list them. */
function alsoAlive(process, space, times, grown) {
  const [from, to] = times.map((time) => entryAt(process, time));
  const gains = space.sites.filter((site) => !grown.includes(site)).map((site) => [site, site.values[to] - site.values[from]]);
  const shown = gains.filter(([, bytes]) => bytes > space.peak * NEGLIGIBLE).sort((a, b) => b[1] - a[1]).slice(0, 5);
  const row = ([site, bytes]) => growthRow(bytes, h("div.key", swatch(site.colour ?? "other"), place(process.frames[site.frame])));
  const about = "not growth: set-up, or tensors that a step frees again";
  return shown.length > 0 && [h("h3", "Also more alive at its end ", h("span.faint", about)), h("table.alive", shown.map(row))];
}

/** `times` is the chosen stretch, or null. */
function whatGrew(process, space, times) {
  const { parts, bytes } = space.growth;
  if (!times) {
    const rises = parts.map((part) => [part, part.bytes]);
    return [h("h3", "What grew in the run ", h("span.faint", "the report's findings")), growthTable(process, space, rises, bytes)];
  }
  const rises = parts.map((part) => [part, floorAt(part, times[1]) - floorAt(part, times[0])]).filter(([, bytes]) => bytes > 0);
  rises.sort((a, b) => b[1] - a[1]);
  return [
    h("h3", "What grew in the selection ", h("span.faint", `${stretchInWords(process, times)}; the rise of each finding's floor`)),
    growthTable(process, space, rises, sum(rises.map(([, bytes]) => bytes))),
    alsoAlive(process, space, times, rises.map(([part]) => space.sites[part.row])),
  ];
}
