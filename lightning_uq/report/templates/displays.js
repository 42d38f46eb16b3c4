"use strict";

const KINDS = { confident_error: "Worst mistakes", uncertain: "Most uncertain", novel: "Most novel" };
const SCALES = {
  entropy: { title: "Entropy (nats)", value: (nats) => nats, top: (classes) => Math.log(classes.length) },
  novelty_p: { title: "−log₁₀ novelty p", value: (p) => -Math.log10(p), top: () => 3 },
};
const WRONG = "#C8321E", RIGHT = "#6F9BC0";
const START = { eye: { x: 1.5, y: 1.5, z: 0.75 }, center: { x: 0, y: 0, z: -0.12 } };
// With more wrong rows than this, as in segmentation, they are listed by kind of mistake.
const MOST_LISTED = 12;
// The probabilities are rounded, and one that rounds to 0 must still rank.
const SMALLEST_P = 0.0004;

// Plotly reads tags in its labels, and class names can be a user's own.
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const sum = (values) => values.reduce((total, value) => total + value, 0);

// The event as one method sees it. Without that method's answers it has only the truth.
const seenBy = (event, method) => ({ ...event, ...event.answers[method] });

// Each mistake has one wrong row, or all those of one kind. The worst is first.
function mistakesOf(event, { noun }) {
  const wrong = [...event.label.keys()].filter(
    (row) => event.predicted && event.label[row] >= 0 && event.label[row] !== event.predicted[row]);
  const byKind = noun === "voxel" || wrong.length > MOST_LISTED;
  const groups = new Map();
  for (const row of wrong) {
    const key = byKind ? `${event.label[row]} ${event.predicted[row]}` : row;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(row);
  }
  const nll = (row) => -Math.log(Math.max(event.probs[row][event.label[row]], SMALLEST_P));
  return [...groups.values()]
    .map((rows) => ({ rows, nll: sum(rows.map(nll)) }))
    .sort((a, b) => b.nll - a.nll);
}

function describe({ rows }, event, { classes, noun, confident_entropy }) {
  const [truth, answer] = [event.label[rows[0]], event.predicted[rows[0]]];
  const mean = (of) => sum(rows.map(of)) / rows.length;
  const p = (label) => `p(${classes[label]})\u00a0=\u00a0${mean((row) => event.probs[row][label]).toFixed(3)}`;
  const confident = rows.filter((row) => event.entropy[row] < confident_entropy).length;
  const certainty = rows.length > 1 ? `${rows.length} ${noun}s, ${confident} confident. On average`
    : `${confident ? "Confident" : "Uncertain"}: entropy ${event.entropy[rows[0]]},`;
  return [`${classes[truth]} taken for ${classes[answer]}`, `${certainty} ${p(truth)}, ${p(answer)}`];
}

function hoverText(event, row, { classes, noun }) {
  if (row < 0) return `part of no scored ${noun}`;
  const name = (label) => (label < 0 ? "not scored" : inert(classes[label]));
  if (!event.predicted) return `truth: ${name(event.label[row])}`;
  return [
    `truth: ${name(event.label[row])}`,
    `prediction: ${name(event.predicted[row])}`,
    `entropy: ${event.entropy[row]} nats`,
    ...(event.novelty_p ? [`novelty p-value: ${event.novelty_p[row]}`] : []),
    ...event.probs[row].map((p, label) => `p(${name(label)}) = ${p}`),
  ].join("<br>");
}

// `marked` has the wrong rows that are drawn larger.
function traces(event, content, by, marked) {
  const { classes, colours } = content;
  const trace = (name, isWanted, marker, more = {}) => {
    const voxels = [...event.row.keys()].filter((voxel) => isWanted(event.row[voxel]));
    const [x, y, z] = event.coords.map((axis) => voxels.map((voxel) => axis[voxel]));
    const rows = voxels.map((voxel) => event.row[voxel]);
    const size = rows.map((row) => (marked.has(row) ? 9 : 4.5));
    return {
      type: "scatter3d", mode: "markers", name: inert(name), x, y, z, ...more,
      marker: { size, opacity: 1, line: { width: 0 }, ...marker(rows) },
      text: rows.map((row) => hoverText(event, row, content)),
      hoverinfo: "text",
    };
  };
  const plain = (color) => () => ({ color });
  const rest = (isWanted) => trace("not scored", isWanted, plain(colours.at(-1)));
  const classOf = (key) => (row) => (row < 0 ? -1 : event[key][row]);
  if (by === "mistakes") {
    const [truth, answer] = [classOf("label"), classOf("predicted")];
    const isWrong = (row) => truth(row) >= 0 && truth(row) !== answer(row);
    return [
      trace("wrong", (row) => marked.has(row), plain(WRONG)),
      trace("other mistakes", (row) => isWrong(row) && !marked.has(row), plain("#E9B3AA")),
      trace("right", (row) => truth(row) >= 0 && !isWrong(row), plain(RIGHT)),
      rest((row) => truth(row) < 0),
    ];
  }
  if (by in SCALES) {
    const { title, value, top } = SCALES[by];
    const scale = (rows) => ({
      color: rows.map((row) => value(event[by][row])),
      colorscale: "Cividis", cmin: 0, cmax: top(classes),
      colorbar: { title: { text: title, side: "right" }, len: 0.7, thickness: 12 },
    });
    return [trace(by, (row) => row >= 0, scale, { showlegend: false }), rest((row) => row < 0)];
  }
  return [
    ...classes.map((name, label) => trace(name, (row) => classOf(by)(row) === label, plain(colours[label]))),
    rest((row) => classOf(by)(row) < 0),
  ];
}

// A mistake's number, pinned to the middle one of its voxels.
function flag({ rows }, number, event) {
  const own = new Set(rows);
  const voxels = [...event.row.keys()].filter((voxel) => own.has(event.row[voxel]));
  const [x, y, z] = event.coords.map((axis) => axis[voxels[Math.floor(voxels.length / 2)]]);
  // Each points another way, since mistakes often lie close together.
  const [ax, ay] = [Math.sin, Math.cos].map((part) => -42 * part(2.4 * (number - 1)));
  return {
    x, y, z, text: `<b>${number}</b>`, ax, ay, arrowhead: 0, arrowwidth: 1,
    arrowcolor: WRONG, bgcolor: WRONG, borderpad: 3, font: { color: "white", size: 12 },
  };
}

function setUp(display) {
  const content = JSON.parse(display.querySelector("script").textContent);
  const [method, chosen, colour] = display.querySelectorAll("select");
  const scene = display.querySelector(".scene");
  let camera = START, alone = null;

  function listEvents() {
    const kept = chosen.value, groups = new Map();
    content.events.forEach((each, index) => {
      const event = seenBy(each, method.selectedIndex), mistakes = mistakesOf(event, content);
      const wrong = sum(mistakes.map(({ rows }) => rows.length));
      const count = event.predicted && event.label.some((label) => label >= 0) ? `: ${wrong} wrong` : "";
      const title = KINDS[event.kind] + (event.set ? ` in ${event.set}` : "");
      const rank = event.kind === "confident_error" ? -sum(mistakes.map(({ nll }) => nll)) : 0;
      if (!groups.has(title)) groups.set(title, []);
      groups.get(title).push({ rank, option: new Option(`Entry ${event.entry}${count}`, index) });
    });
    chosen.replaceChildren(...[...groups].map(([label, own]) => {
      const group = Object.assign(document.createElement("optgroup"), { label });
      group.append(...own.sort((a, b) => a.rank - b.rank).map(({ option }) => option));
      return group;
    }));
    if (kept) chosen.value = kept; else chosen.selectedIndex = 0;
  }

  function listMistakes(event, mistakes) {
    display.querySelector(".mistakes b").textContent = !event.predicted
      ? "This method's answers for this event were not saved."
      : mistakes.length ? "Mistakes, worst first" : "No mistake is in view.";
    display.querySelector(".mistakes ol").replaceChildren(...mistakes.map((mistake, index) => {
      const [item, button, small] = ["li", "button", "small"].map((tag) => document.createElement(tag));
      [button.textContent, small.textContent] = describe(mistake, event, content);
      button.ariaPressed = String(index === alone);
      button.addEventListener("click", () => { alone = index === alone ? null : index; draw(); });
      button.append(small);
      item.append(button);
      return item;
    }));
  }

  const currentCamera = () => scene._fullLayout?.scene?._scene?.getCamera() ?? camera;

  function draw(view = currentCamera()) {
    camera = view;
    const event = seenBy(content.events[chosen.value], method.selectedIndex);
    const mistakes = mistakesOf(event, content);
    const isMarked = (_, index) => alone === null || index === alone;
    for (const option of colour.options) {
      option.disabled = !event[option.value === "mistakes" ? "predicted" : option.value];
    }
    // The choice is kept for the next event that has it.
    const by = colour.selectedOptions[0].disabled ? "label" : colour.value;
    const axis = (name) => ({ title: { text: `${name} (voxels)` }, nticks: 5, zeroline: false, showspikes: false });
    const flags = mistakes.map((each, index) => flag(each, index + 1, event)).filter(isMarked);
    const layout = {
      scene: {
        xaxis: axis("x"), yaxis: axis("y"), zaxis: axis("z"), aspectratio: boxOf(event),
        camera: structuredClone(camera), annotations: flags.slice(0, MOST_LISTED),
      },
      font: { size: 11 },
      showlegend: true,
      legend: { itemsizing: "constant", orientation: "h", x: 0.01, y: 0.99, yanchor: "top" },
      margin: { l: 0, r: 0, t: 0, b: 0 },
    };
    const marked = new Set(mistakes.filter(isMarked).flatMap(({ rows }) => rows));
    const shown = traces(event, content, by, marked).filter((each) => each.x.length);
    // Plotly's own buttons are off: one of them uploads the data.
    const options = { displayModeBar: false, plotlyServerURL: "", responsive: true, scrollZoom: true };
    Plotly.react(scene, shown, layout, options);
    listMistakes(event, mistakes);
    const some = event.row.length < event.voxels ? `${event.row.length} of ` : "";
    display.querySelector(".facts").textContent =
      `${event.file}, entry ${event.entry}: ${some}${event.voxels} voxels.`;
  }

  // True to scale, and as large as the view allows.
  function boxOf(event) {
    const sides = event.coords.map((axis) => Math.max(...axis) - Math.min(...axis) + 1);
    const fit = 1.1 * Math.min(1, scene.clientWidth / scene.clientHeight / 1.2) / Math.max(...sides);
    const [x, y, z] = sides.map((side) => side * fit);
    return { x, y, z };
  }

  function zoom(factor) {
    const { eye, center = { x: 0, y: 0, z: 0 }, up } = currentCamera();
    const moved = (axis) => center[axis] + factor * (eye[axis] - center[axis]);
    draw({ eye: { x: moved("x"), y: moved("y"), z: moved("z") }, center, up });
  }

  method.append(...content.methods.map((title) => new Option(title)));
  method.selectedIndex = content.first_method;
  listEvents();
  method.addEventListener("change", () => { alone = null; listEvents(); draw(); });
  chosen.addEventListener("change", () => { alone = null; draw(START); });
  colour.addEventListener("change", () => draw());
  const actions = { in: () => zoom(0.7), out: () => zoom(1 / 0.7), reset: () => draw(START) };
  for (const [name, action] of Object.entries(actions)) {
    display.querySelector(`button[name=${name}]`).addEventListener("click", action);
  }
  // A 3D scene is slow to start, so each waits until it is in sight.
  const watcher = new IntersectionObserver((seen) => {
    if (seen.some((each) => each.isIntersecting)) {
      watcher.disconnect();
      draw();
    }
  });
  watcher.observe(display);
}

document.querySelectorAll(".display").forEach(setUp);
