// The verdict and the findings.

/** The floor by step, where the process's steps cover it; a pause then does not bend the line. */
function byStep(floor, process) {
  const points = new Map(floor.map(([time, bytes]) => [process?.steps[entryAt(process, time)], bytes]));
  return points.size > Math.max(1, floor.length / 3) ? [...points] : null;
}

function floorChart(finding, tone, small) {
  const steps = byStep(finding.floor, data.processes.find((process) => process.index === finding.process));
  const floor = steps ?? finding.floor;
  const stepLabels = steps && { values: (_, splits) => splits.map((step) => (step % 1 ? "" : `step ${count(step)}`)) };
  const box = h(small ? "div.spark" : "div.floor", { role: "img", "aria-label": "Lowest live bytes over time" });
  if (floor.length < 2) return box;
  const line = { stroke: () => colour(tone), fill: () => `${colour(tone)}26`, width: 2, points: { show: false } };
  const options = {
    height: small ? 28 : 230,
    cursor: { show: false },
    scales: { x: { time: false }, y: { range: fromZero } },
    axes: small ? [{ show: false }, { show: false }] : [timeAxis({ grid: { show: false }, ...stepLabels }), byteAxis()],
    series: [{}, line],
  };
  chart(box, options, [floor.map((point) => point[0]), floor.map((point) => point[1])]);
  return box;
}

function quotation({ place, line, first, lines }) {
  if (!place) return null;
  const indent = Math.min(...(lines ?? []).filter((text) => text.trim()).map((text) => text.search(/\S/)));
  const row = (text, index) =>
    h(first + index === line ? "div.here" : "div", h("span.number", `${first + index}`), text.slice(indent));
  return h("div.code", h("div.place", place), lines && h("pre", lines.map(row)));
}

function card(finding, number) {
  const field = ([name, values]) => values.length > 0 && [h("dt", name), h("dd", values.map((value) => h("div", value)))];
  const frame = ([name, user]) => h(user ? "li.user" : "li", name);
  const fields = h("dl", finding.fields.map(field), finding.advice && [h("dt", "Try"), h("dd.advice", finding.advice)]);
  return h(
    "article.card.finding",
    h(
      "header",
      number && h("span.ordinal", `${number}`),
      h("h3", finding.title),
      finding.rate && h("span.rate", finding.rate),
      finding.scope && h("span.faint", finding.scope),
    ),
    h("div.beside", h("div", quotation(finding.code), fields), finding.floor && floorChart(finding, "leak")),
    finding.stack?.length > 0 && h("details", h("summary", "Whole stack"), h("ol.stack", finding.stack.map(frame))),
  );
}

function harmlessTable(findings) {
  const row = (finding) =>
    h(
      "tr",
      h("td", h("span.kind", finding.kind)),
      h("td.nowrap", finding.space),
      h("td.nowrap", finding.figure),
      h("td.wide", h("code", { title: finding.origin }, finding.origin), finding.about && h("div.faint", finding.about)),
      h("td", floorChart(finding, "s1", true)),
    );
  const table = (findings) => h("div.scrolls", h("table", findings.map(row)));
  const rest = findings.slice(4);
  return h(
    "section.card.harmless",
    h("header", h("h2", "Not leaks")),
    table(findings.slice(0, 4)),
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), table(rest)),
  );
}

function diagnosis({ verdict, word, headline, facts, notes, deaths, leaks, harmless }) {
  return [
    h(
      `section.verdict.${verdict}`,
      h("h1", h("span.word", word), " ", headline),
      h("dl.facts", facts.map(([name, text]) => h("div", h("dt", name), h("dd", text)))),
      notes.map((note) => h("p.note", note)),
    ),
    deaths.map((death) => card(death)),
    leaks.map((leak, index) => card(leak, index + 1)),
    harmless.length > 0 && harmlessTable(harmless),
  ];
}
