// A flame graph of the peak or of the growth, callers above callees.

const ROW_HEIGHT = 22;
const NARROWEST = 0.003;

/** With `fold`, each run of library frames becomes one box, named for the outermost. */
function flameTree(title, stacks, frames, fold) {
  const node = (name, user, parent) => ({ name, user, parent, bytes: 0, children: new Map() });
  const root = node(title, false, null);
  for (const [bytes, indices] of stacks.filter(([bytes]) => bytes > 0)) {
    const stack = indices.length ? indices.map((index) => frames[index]) : [["smaller stacks", false]];
    // Where none of the frames is the user's, folding would leave nothing to see.
    const folds = fold && stack.some(([, user]) => user);
    let at = root;
    root.bytes += bytes;
    for (const [name, user] of stack) {
      if (folds && !user && at !== root && !at.user) {
        (at.folded ??= new Set()).add(name);
        continue;
      }
      if (!at.children.has(name)) at.children.set(name, node(name, user, at));
      at = at.children.get(name);
      at.bytes += bytes;
    }
  }
  return root;
}

function flameBoxes(focus, matches, zoom) {
  const boxes = [];
  let rows = 0;
  function place(node, depth, left, width) {
    const name = node.name + (node.folded ? " …" : "");
    const style = { left: `${left * 100}%`, width: `${width * 100}%`, top: `${depth * ROW_HEIGHT}px` };
    const found = matches(node.name) || [...(node.folded ?? [])].some(matches);
    const options = { style, title: `${name}\n${count(node.bytes)} bytes`, onclick: () => zoom(node) };
    const box = h(`button.${node.user ? "user" : ""}.${found ? "found" : ""}`, options, h("span", name), figure(node.bytes));
    boxes.push(Object.assign(box, { node }));
    rows = Math.max(rows, depth + 1);
  }
  function descend(node, depth, left) {
    place(node, depth, left, node.bytes / focus.bytes);
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      if (child.bytes / focus.bytes >= NARROWEST) descend(child, depth + 1, left);
      left += child.bytes / focus.bytes;
    }
  }
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, depth) => place(node, depth, 0, 1));
  descend(focus, callers.length, 0);
  return h("div.boxes", { style: { height: `${rows * ROW_HEIGHT}px` } }, boxes);
}

function flame(process, space) {
  const [area, found] = [h("div.area"), h("span.found-bytes", { "aria-live": "polite" })];
  const search = h("input", { type: "search", placeholder: "Search frames", "aria-label": "Search frames", oninput: () => draw() });
  const fold = h("input", { type: "checkbox", checked: "", onchange: () => build() });
  let [kind, focus] = [space.leak ? "growth" : "peak", null];

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const matches = (name) => wanted !== "" && name.toLowerCase().includes(wanted);
    const matching = space.flames[kind].filter(([, stack]) => stack.some((index) => matches(process.frames[index][0])));
    fill(found, wanted && [figure(sum(matching.map(([bytes]) => bytes))), " match"]);
    fill(area, focus.bytes ? flameBoxes(focus, matches, zoom) : h("p.faint", "Nothing grew after warm-up."));
  }

  function zoom(node) {
    focus = node;
    draw();
    [...area.querySelectorAll("button")].find((box) => box.node === node).focus();
  }

  function build() {
    focus = flameTree(kind === "peak" ? "live at the peak" : "rise of the floor", space.flames[kind], process.frames, fold.checked);
    draw();
  }

  build();
  const kinds = [["peak", "At the peak"], ["growth", "Growth after warm-up"]];
  return h(
    "section.card.flame",
    h(
      "header",
      h("h2", "Flame graph"),
      choice("What the flame graph shows", kinds, kind, (chosen) => {
        kind = chosen;
        build();
      }),
      h("div.controls", found, search, h("label", fold, "Fold library frames")),
    ),
    area,
  );
}
