// A flame graph of the peak or of the growth, callers above callees.

const ROW_HEIGHT = 22;
const NARROWEST = 0.003;

const label = (text) => ({ file: text, line: "", rest: "", user: false });

/** Each stack's bytes and frames, outermost first. */
function flameStacks(process, space, kind) {
  const frames = (path) => path.map((index) => process.frames[index]);
  if (kind === "peak") {
    const ending = ({ path, folded }) => (!path.length ? [label(folded ? "smaller lines" : "no stack")] : folded ? [label("smaller stacks")] : []);
    return space.peak_stacks.map((stack) => [stack.bytes, [...frames(stack.path), ...ending(stack)]]);
  }
  const { parts, bytes } = space.growth;
  const stacks = parts.map((part) => [part.bytes, part.path.length ? frames(part.path) : [label(part.kind.replaceAll("-", " "))]]);
  return [...stacks, [bytes - sum(parts.map((part) => part.bytes)), [label("smaller findings")]]];
}

/** With `fold`, each run of library frames becomes one box, named for the outermost. A box knows its stacks. */
function flameTree(title, stacks, fold) {
  const node = (frame, parent) => ({ frame, parent, bytes: 0, stacks: [], children: new Map() });
  const root = node(label(title), null);
  for (const stack of stacks.filter(([bytes]) => bytes > 0)) {
    const [bytes, frames] = stack;
    // Where none of the frames is the user's, folding would leave nothing to see.
    const folds = fold && frames.some((frame) => frame.user);
    const enter = (node) => ((node.bytes += bytes), node.stacks.push(stack), node);
    let at = enter(root);
    for (const frame of frames) {
      const name = nameOf(frame);
      if (folds && !frame.user && at !== root && !at.frame.user) {
        (at.folded ??= new Set()).add(name);
        continue;
      }
      if (!at.children.has(name)) at.children.set(name, node(frame, at));
      at = enter(at.children.get(name));
    }
  }
  return root;
}

function flameBoxes(focus, matches, zoom) {
  const boxes = [];
  let rows = 0;
  function put(node, depth, left, width, role) {
    const frame = { ...node.frame, rest: node.frame.rest + (node.folded ? " …" : "") };
    const style = { left: `${left * 100}%`, width: `${width * 100}%`, top: `${depth * ROW_HEIGHT}px` };
    const found = [nameOf(node.frame), ...(node.folded ?? [])].some(matches);
    const options = { style, title: `${nameOf(frame)}\n${count(node.bytes)} bytes`, onclick: () => zoom(node) };
    const box = h(`button.${frame.user ? "user" : ""}.${found ? "found" : ""}.${role}`, options, place(frame), figure(node.bytes));
    boxes.push(Object.assign(box, { node }));
    rows = Math.max(rows, depth + 1);
  }
  function descend(node, depth, left) {
    put(node, depth, left, node.bytes / focus.bytes, "");
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      if (child.bytes / focus.bytes >= NARROWEST) descend(child, depth + 1, left);
      left += child.bytes / focus.bytes;
    }
  }
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, depth) => put(node, depth, 0, 1, "caller"));
  descend(focus, callers.length, 0);
  return h("div.boxes", { style: { height: `${rows * ROW_HEIGHT}px` } }, boxes);
}

function flame(process, space) {
  const [area, found] = [h("div.area"), h("span.found-bytes", { "aria-live": "polite" })];
  const search = h("input", { type: "search", placeholder: "Search frames", "aria-label": "Search frames", oninput: draw });
  const fold = h("input", { type: "checkbox", checked: "", onchange: build });
  const reset = h("button", { onclick: () => ((search.value = ""), build()) }, "Reset");
  const ranOut = process.death?.fate === "out of memory";
  let [kind, focus] = [!ranOut && space.growth.parts.some((part) => part.leak) ? "growth" : "peak", null];

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const matches = (name) => wanted !== "" && name.toLowerCase().includes(wanted);
    const matching = focus.stacks.filter(([, frames]) => frames.map(nameOf).some(matches));
    fill(found, wanted && [figure(sum(matching.map(([bytes]) => bytes))), focus.parent ? " match in view" : " match"]);
    const empty = kind === "peak" ? "Nothing was alive." : "The analysis found no growth here.";
    fill(area, focus.bytes ? flameBoxes(focus, matches, zoom) : h("p.faint", empty));
    reset.disabled = !focus.parent && !wanted;
  }

  function zoom(node) {
    focus = node;
    draw();
    [...area.querySelectorAll("button")].find((box) => box.node === node).focus();
  }

  function build() {
    focus = flameTree(kind === "peak" ? "live at the peak" : "growth", flameStacks(process, space, kind), fold.checked);
    draw();
    area.scrollTop = 0;
  }

  build();
  const kinds = [["peak", "At the peak"], ["growth", "Growth"]];
  return h(
    "section.card.flame",
    h(
      "header",
      h("h2", "Flame graph"),
      choice("What the flame graph shows", kinds, kind, (chosen) => {
        kind = chosen;
        build();
      }),
      h("div.controls", found, search, h("label", fold, "Fold library frames"), reset),
    ),
    area,
  );
}
