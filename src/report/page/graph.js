// The graph of kernels, with an edge wherever one reads what another wrote.

function graphNodes(engine) {
  const inputs = engine.inputs.map((port) => ({ port, sources: [] }));
  const outputs = engine.outputs.map((port) => ({ port, sources: [] }));
  const layers = engine.layers.map((layer) => ({ layer }));
  for (const node of layers) {
    const [written, ...read] = node.layer.tensors;
    const sources = read.flatMap((tensor) => {
      const buffer = engine.buffers[tensor.buffer];
      return buffer.space === "input" ? [inputs[buffer.port]] : tensor.writers.map((writer) => layers[writer]);
    });
    node.sources = [...new Set(sources)];
    const target = engine.buffers[written?.buffer];
    if (target?.space === "output") outputs[target.port].sources.push(node);
  }
  return [...inputs, ...layers, ...outputs];
}

function drawNode({ layer, port, x, y }) {
  const box = { x: -NODE_WIDTH / 2, y: -NODE_HEIGHT / 2, width: NODE_WIDTH, height: NODE_HEIGHT };
  const line = (at, text, length) => svg("text", { y: at, "text-anchor": "middle" }, cut(text, length));
  const transform = `translate(${x} ${y})`;
  if (port)
    return svg("g", { class: "port", transform }, svg("rect", { ...box, rx: 19 }), line(-2, port.name, 30), line(12, port.type, 36));
  const [kind, shape] = layer.name.split(/ (?=\[)/);
  const time = layer.us == null ? layer.precision : showTime(layer.us);
  return svg("g", { "data-layer": layer.index, transform },
    svg("title", {}, [layer.name, ...layer.nodes].join("\n")),
    svg("rect", { ...box, rx: 5, fill: colourOf(layer) }),
    line(-2, kind, 32),
    line(12, `${cut(shape ?? "", 26)} \u00b7 ${time}`, 40),
    layer.remarks.length > 0 && svg("circle", { cx: NODE_WIDTH / 2 - 2, cy: -NODE_HEIGHT / 2 + 2, r: 5 }));
}

function edgePath([from, to]) {
  const top = from.y + NODE_HEIGHT / 2, bottom = to.y - NODE_HEIGHT / 2, middle = (top + bottom) / 2;
  // An edge meets a box on the side that it comes from.
  const end = (point, other) => point.x + Math.max(-0.4 * point.width, Math.min(0.4 * point.width, 0.6 * (other.x - point.x)));
  const x0 = end(from, to), x1 = end(to, from);
  return `M${x0} ${top}C${x0} ${middle} ${x1} ${middle} ${x1} ${bottom}${to.width ? "m-3-5l3 5l3-5" : `v${NODE_HEIGHT}`}`;
}

function graphView(engine, parent) {
  engine.nodes ??= graphNodes(engine);
  engine.links ??= layOut(engine.nodes);
  const { nodes, links } = engine;
  const world = svg("g", {}, svg("path", { d: links.map(edgePath).join("") }), nodes.map(drawNode));
  const points = [...nodes, ...links.map(([, to]) => to)];
  const left = least(points, (point) => point.x - point.width / 2) - 20;
  const width = largest(points, (point) => point.x + point.width / 2) + 20 - left;
  const height = largest(nodes, (node) => node.y) + 2 * NODE_HEIGHT;

  const look = (x, y, scale) => {
    engine.camera = { x, y, scale };
    world.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  };
  const zoom = (factor, x = parent.clientWidth / 2, y = parent.clientHeight / 2) => {
    const camera = engine.camera, scale = Math.min(4, Math.max(0.002, camera.scale * factor)), ratio = scale / camera.scale;
    look(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, scale);
  };
  const fromTop = (scale, x = left + width / 2) => look(parent.clientWidth / 2 - x * scale, NODE_HEIGHT * scale, scale);
  const fit = () => fromTop(Math.min(1, parent.clientWidth / width, parent.clientHeight / height));

  let dragged = 0;
  const surface = svg("svg", {
    class: "graph",
    wheel: (event) => {
      event.preventDefault();
      const corner = parent.getBoundingClientRect(), pixels = event.deltaY * (event.deltaMode ? 16 : 1);
      zoom(Math.exp(-pixels / 500), event.clientX - corner.left, event.clientY - corner.top);
    },
    pointerdown: () => (dragged = 0),
    pointermove: (event) => {
      if (!(event.buttons & 1)) return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      look(engine.camera.x + event.movementX, engine.camera.y + event.movementY, engine.camera.scale);
    },
    click: (event) => dragged > 4 && event.stopPropagation(),
  }, world);
  const tool = (label, title, click) => html("button", { title, click }, label);
  parent.append(surface, html("div", { class: "tools" },
    tool("+", "Zoom in", () => zoom(1.4)), tool("\u2212", "Zoom out", () => zoom(1 / 1.4)), tool("Fit", "Show it all", fit)));

  if (engine.camera) zoom(1);
  else if (parent.clientWidth / width > 0.7) fromTop(Math.min(1, parent.clientWidth / width));
  else fromTop(0.9, nodes[0]?.x);
  return (layer) => {
    const { x, y } = nodes[engine.inputs.length + layer.index], scale = Math.max(engine.camera.scale, 0.8);
    look(parent.clientWidth / 2 - x * scale, parent.clientHeight / 2 - y * scale, scale);
  };
}
