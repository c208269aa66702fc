// The page's state and its controls. Whatever has `data-layer` stands for that layer, in any view.

const PRECISION_COLOURS = new Map([
  ["fp32", "#f3b9a8"], ["tf32", "#f6d98b"], ["fp16", "#a5cdf5"], ["bf16", "#c6b8f2"], ["int8", "#a3dfb4"], ["fp8", "#8fdedb"]]);
const OTHER_COLOUR = "#d3d7dd";
const HEATS = new Map([["time", "us"], ["time lost", "lostUs"], ["roofline", "rooflineUs"]]);

const page = { data: null, engine: null, view: "graph", colour: "precision", hottest: 1, chosen: null, found: [], reveal: null };

const heatColour = (share) => `hsl(${50 - 44 * share} 95% ${93 - 27 * share}%)`;

function colourOf(layer) {
  if (page.colour === "precision") return PRECISION_COLOURS.get(layer.precision) ?? OTHER_COLOUR;
  return heatColour(layer[HEATS.get(page.colour)] / page.hottest);
}

function showHeader(engine) {
  const facts = [
    ["Plan", `${engine.arch}, ${engine.tunedOn ? "tuned" : "not tuned"}`],
    ["Timed on", engine.gpu || "no GPU"],
    ["A run", engine.runUs == null ? null : showTime(engine.runUs)],
    ["One at a time", engine.runUs == null ? null : showTime(engine.totalUs)],
    ["Kernels", String(engine.layers.length)],
    ["Work", showFlops(sum(engine.layers, (layer) => layer.flops))],
    ["Weights", showBytes(engine.weightBytes)],
    ["Scratch", showBytes(engine.arenaBytes)],
  ];
  document.title = `${engine.name} \u00b7 Tenon explorer`;
  byId("title").textContent = engine.name;
  byId("facts").replaceChildren(...facts.filter(([, value]) => value).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

function showColours(engine) {
  const choices = engine.runUs == null ? ["precision", "roofline"] : ["precision", "time", "time lost"];
  if (!choices.includes(page.colour)) page.colour = choices[0];
  byId("colour").replaceChildren(...choices.map((choice) => new Option(choice, choice, false, choice === page.colour)));
  page.hottest = largest(engine.layers, (layer) => layer[HEATS.get(page.colour)] ?? 0) || 1;
  const keys = page.colour === "precision"
    ? new Map(engine.layers.map((layer) => [layer.precision, colourOf(layer)]))
    : [0, 0.5, 1].map((share) => [showTime(share * page.hottest), heatColour(share)]);
  const swatch = ([label, colour]) => [html("i", { style: `background: ${colour}` }), label];
  byId("legend").replaceChildren(html("span", {}, [...keys].map(swatch),
    page.view === "graph" && engine.layers.some((layer) => layer.remarks.length) && swatch(["remark", "#d9480f; border-radius: 50%"])));
  // Each layer is as wide as its time.
  const total = sum(engine.layers, (layer) => layer.us ?? layer.rooflineUs) || 1;
  byId("strip").replaceChildren();
  filled(byId("strip"), {}, engine.layers.map((layer) => html("div", {
    "data-layer": layer.index, title: layer.name, style: `flex: ${(layer.us ?? layer.rooflineUs) / total}; background: ${colourOf(layer)}`,
  })));
}

function markLayers() {
  const found = new Set(page.found.map((layer) => String(layer.index))), chosen = String(page.chosen?.index);
  for (const element of document.querySelectorAll("[data-layer]")) {
    element.classList.toggle("chosen", element.dataset.layer === chosen);
    element.classList.toggle("passed-over", !found.has(element.dataset.layer));
  }
}

function choose(layer, reveal = false) {
  page.chosen = layer;
  const panel = byId("details");
  panel.replaceChildren();
  // The tables need the width, and the roofline has the ranking under it.
  panel.hidden = !layer && !["graph", "memory"].includes(page.view);
  filled(panel, {}, layer ? layerDetails(page.engine, layer) : ranking(page.engine, 20));
  panel.scrollTop = 0;
  markLayers();
  if (layer && reveal) page.reveal?.(layer);
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  page.found = page.engine.layers.filter((layer) => words.every((word) => layer.words.includes(word)));
  byId("found").textContent = words.length ? `${page.found.length} found` : "";
}

function show() {
  const views = { graph: graphView, layers: layersView, roofline: rooflineView, memory: memoryView };
  if (page.data.comparison) views.compare = compareView;
  if (!Object.hasOwn(views, page.view)) page.view = "graph";
  byId("tabs").replaceChildren(...Object.keys(views).map((view) => html("button", {
    id: `tab-${view}`, "aria-pressed": view === page.view, click: () => ((page.view = view), show()),
  }, view[0].toUpperCase() + view.slice(1))));
  showHeader(page.engine);
  showColours(page.engine);
  search();
  byId("view").replaceChildren();
  choose(page.chosen);
  page.reveal = views[page.view](page.engine, byId("view"));
  markLayers();
}

// The address may end in #view=graph&colour=time&layer=12.
function start() {
  page.data = JSON.parse(byId("data").textContent);
  const { engines } = page.data;
  for (const engine of engines) {
    engine.totalUs = sum(engine.layers, (layer) => layer.us ?? 0);
    engine.layers.forEach((layer, index) => {
      layer.index = index;
      layer.words = [layer.name, layer.variant, layer.precision, ...layer.nodes, ...layer.remarks].join("\n").toLowerCase();
    });
  }
  filled(byId("engine"), { change: (event) => ((page.engine = engines[event.target.selectedIndex]), (page.chosen = null), show()) },
    engines.map((engine, index) => new Option(`${"AB"[index]}: ${engine.name}`))).hidden = engines.length < 2;
  byId("colour").addEventListener("change", (event) => ((page.colour = event.target.value), show()));
  filled(byId("search"), {
    input: () => (search(), markLayers()),
    keydown: (event) => event.key === "Enter" &&
      choose(page.found[(page.found.indexOf(page.chosen) + 1) % page.found.length] ?? null, true),
  }, []);
  document.addEventListener("click", (event) => {
    const element = event.target.closest("[data-layer]");
    if (element) choose(page.engine.layers[element.dataset.layer], !byId("view").contains(element));
  });

  const asked = new URLSearchParams(location.hash.slice(1));
  Object.assign(page, { engine: engines[0], view: asked.get("view") ?? (page.data.comparison ? "compare" : "graph"), colour: asked.get("colour") });
  show();
  if (asked.has("layer")) choose(page.engine.layers[Number(asked.get("layer"))] ?? null, true);
}
