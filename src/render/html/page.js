// Puts the page together.

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  for (const plot of charts.keys()) plot.redraw(false);
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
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
document.title = `${document.querySelector("h1 span").textContent}: ${data.diagnosis.command}`;
