"use strict";

const KINDS = { confident_error: "Confident error", uncertain: "Uncertain", novel: "Novel" };
const SCALES = {
  entropy: { title: "Entropy (nats)", value: (nats) => nats, top: (classes) => Math.log(classes.length) },
  novelty_p: { title: "−log₁₀ novelty p", value: (p) => -Math.log10(p), top: () => 3 },
};

// Plotly reads tags in its labels, and class names can be a user's own.
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function hoverText(event, row, classes) {
  if (row < 0) return "part of no item";
  const name = (label) => (label < 0 ? "not scored" : inert(classes[label]));
  return [
    `truth: ${name(event.label[row])}`,
    `prediction: ${name(event.predicted[row])}`,
    `entropy: ${event.entropy[row]} nats`,
    ...(event.novelty_p ? [`novelty p-value: ${event.novelty_p[row]}`] : []),
    ...event.probs[row].map((p, label) => `p(${name(label)}) = ${p}`),
  ].join("<br>");
}

function trace(event, classes, name, isWanted, marker) {
  const voxels = [...event.row.keys()].filter((voxel) => isWanted(event.row[voxel]));
  const [x, y, z] = event.coords.map((axis) => voxels.map((voxel) => axis[voxel]));
  const rows = voxels.map((voxel) => event.row[voxel]);
  return {
    type: "scatter3d", mode: "markers", name: inert(name), x, y, z,
    marker: { size: 2.5, ...marker(rows) },
    text: rows.map((row) => hoverText(event, row, classes)),
    hoverinfo: "text",
  };
}

function traces(event, { classes, colours }, by) {
  const grey = () => ({ color: colours.at(-1) });
  if (by in SCALES) {
    const { title, value, top } = SCALES[by];
    const scale = (rows) => ({
      color: rows.map((row) => value(event[by][row])),
      colorscale: "Cividis", cmin: 0, cmax: top(classes),
      colorbar: { title: { text: title }, len: 0.7 },
    });
    return [
      trace(event, classes, by, (row) => row >= 0, scale),
      trace(event, classes, "no item", (row) => row < 0, grey),
    ];
  }
  const classOf = (row) => (row < 0 ? -1 : event[by][row]);
  return [
    ...classes.map((name, label) =>
      trace(event, classes, name, (row) => classOf(row) === label, () => ({ color: colours[label] }))),
    trace(event, classes, "not scored", (row) => classOf(row) < 0, grey),
  ];
}

function setUp(display) {
  const content = JSON.parse(display.querySelector("script").textContent);
  const [method, chosen, colour] = display.querySelectorAll("select");
  const events = () => content.methods[method.selectedIndex].events;

  function draw() {
    const event = events()[chosen.selectedIndex];
    colour.querySelector("[value=novelty_p]").disabled = !event.novelty_p;
    if (!event[colour.value]) colour.value = "entropy";
    const axis = (name) => ({ title: { text: `${name} (voxels)` } });
    const layout = {
      scene: { xaxis: axis("x"), yaxis: axis("y"), zaxis: axis("z"), aspectmode: "data",
               camera: { eye: { x: 1.7, y: 1.7, z: 1.1 } } },
      showlegend: !(colour.value in SCALES),
      legend: { itemsizing: "constant", y: 0.9 },
      margin: { l: 0, r: 0, t: 0, b: 0 },
      // The view stays as it was turned while only the colours change.
      uirevision: `${method.selectedIndex} ${chosen.selectedIndex}`,
    };
    const shown = traces(event, content, colour.value).filter((each) => each.x.length);
    const options = { displaylogo: false, responsive: true, scrollZoom: false };
    Plotly.react(display.querySelector(".scene"), shown, layout, options);
    const some = event.row.length < event.voxels ? `${event.row.length} of ` : "";
    display.querySelector(".facts").textContent =
      `${event.file}, entry ${event.entry}: ${some}${event.voxels} voxels.`;
  }

  function listEvents() {
    const title = (e) => `${KINDS[e.kind]}${e.set ? ` in ${e.set}` : ""}: entry ${e.entry}`;
    chosen.replaceChildren(...events().map((e) => new Option(title(e))));
  }

  method.append(...content.methods.map((each) => new Option(each.title)));
  listEvents();
  method.addEventListener("change", listEvents);
  display.addEventListener("change", draw);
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
