// Which stretch of the timeline is chosen: by the two boxes, by keys or by dragging.

/** How each key moves the two ends, in quarters of the stretch. */
const KEY_MOVES = { ArrowLeft: [-1, -1], ArrowRight: [1, 1], "+": [1, -1], "=": [1, -1], "-": [-2, 2] };

/** `whole` is shown while nothing is chosen, and ends with the run. `changed` is called whenever the choice does. */
function stretchChooser(whole, changed) {
  const end = whole[1];
  let chosen = null;
  const view = () => chosen ?? whole;
  const problem = h("span.problem", { role: "alert" });
  const inputs = ["From", "To"].map((name) => h("input", { type: "number", step: "any", "aria-label": `${name}, in seconds`, onchange: typed }));

  /** Four digits of the stretch's length are finer than a pixel. */
  function rounded([from, to]) {
    const scale = 10 ** Math.max(0, Math.min(6, 3 - Math.floor(Math.log10(to - from))));
    return [Math.floor(from * scale) / scale, Math.ceil(to * scale) / scale];
  }

  function set(stretch, complaint = "") {
    [chosen, problem.textContent] = [stretch, complaint];
    changed();
  }

  const write = (times) => inputs.forEach((input, index) => (input.value = times[index]));

  /** The boxes keep what was typed, even where it cannot be shown. An empty one stands for that end of the run. */
  function typed() {
    const [from, to] = inputs.map((input, index) => (input.value === "" && !input.validity.badInput ? [0, end][index] : input.valueAsNumber));
    if (Number.isNaN(from + to)) set(chosen, "Give two numbers of seconds.");
    else if (from >= end || to <= 0) set(chosen, `The run goes from 0 to ${end} s.`);
    else if (from >= to) set(chosen, "The first time must come before the second.");
    else set([Math.max(0, from), Math.min(end, to)]);
  }

  function reset() {
    write(rounded(whole));
    set(null);
  }

  /** Keeps the stretch's length, and slides it back inside the run. */
  function choose([from, to]) {
    const [start, span] = [Math.min(whole[0], view()[0]), to - from];
    if (span >= end - start) return reset();
    const first = Math.max(start, Math.min(from, end - span));
    const times = rounded([first, first + span]);
    write(times);
    set([times[0], Math.min(end, times[1])]);
  }

  function onkeydown(event) {
    const moves = KEY_MOVES[event.key];
    if ((!moves && event.key !== "0") || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const [from, to] = view();
    if (moves) choose([from, to].map((time, index) => time + (moves[index] * (to - from)) / 4));
    else reset();
  }

  write(rounded(whole));
  const controls = h("div.controls", problem, inputs[0], "to", inputs[1], "s", h("button", { onclick: reset }, "Reset"));
  return { controls, view, chosen: () => chosen, choose, reset, onkeydown };
}
