// The panel beside each view: one layer, or else the ranking.

function layerFacts(engine, layer) {
  const bound = layer.bytes / engine.bytesPerUs < 0.999 * layer.rooflineUs ? "arithmetic" : "memory";
  const shown = (value, show) => (value == null ? null : show(value));
  return [
    ["Time", shown(layer.us, (us) => `${showTime(us)}, ${showShare(us / (engine.totalUs || 1))} of all layers'`)],
    ["Roofline", `${showTime(layer.rooflineUs)}, bound by ${bound}`],
    ["When tuned", shown(layer.tunedUs, showTime)],
    ["Precision", layer.precision],
    ["Kernel", layer.variant],
    ["Entry", engine.kernels[layer.kernel].entry],
    ["Grid", `${layer.persistent ? "up to " : ""}${layer.grid.join(" \u00d7 ")} blocks of ${layer.threads} threads` +
             (layer.cluster > 1 ? `, in clusters of ${layer.cluster}` : "")],
    ["Registers", shown(layer.registers, (count) => count + (layer.spillBytes ? `, and ${layer.spillBytes} bytes spilled` : ""))],
    ["Shared memory", showBytes(layer.sharedBytes)],
    ["Occupancy", shown(layer.occupancy, (share) => `at most ${showShare(share)}`)],
    ["Work", layer.flops ? showFlops(layer.flops) : null],
    ["Traffic", showBytes(layer.bytes)],
    ["Writes", layer.tensors[0]?.type],
  ].filter(([, value]) => value);
}

function tensorItems(engine, tensor) {
  const buffer = engine.buffers[tensor.buffer];
  if (buffer.space === "input") return html("li", {}, `${tensor.type}: the input ${engine.inputs[buffer.port].name}`);
  return html("li", { "data-layer": tensor.writers.at(-1) }, `${tensor.type} from #${tensor.writers.join(", #")}`);
}

function sourceParts(engine, layer) {
  const { source } = engine.kernels[layer.kernel];
  if (!source) return note("The engine was built with --strip, so it holds no source.");
  const header = source.match(/^#include "(.*?)"/)?.[1], text = page.data.headers[header];
  const release = engine.builtBy === page.data.release ? "" : `, as in release ${page.data.release}`;
  return [
    html("details", { open: "" }, html("summary", {}, "Source"), html("pre", {}, source)),
    typeof text === "string" && html("details", {}, html("summary", {}, header + release), html("pre", {}, text)),
  ];
}

function layerDetails(engine, layer) {
  const list = (title, items) => items.length > 0 && [html("h3", {}, title), html("ul", {}, items)];
  return [
    html("button", { style: "float: right", title: "Back to the ranking", click: () => choose(null) }, "\u00d7"),
    html("h2", {}, `#${layer.index} ${layer.name}`),
    html("dl", {}, layerFacts(engine, layer).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    list("Remarks", layer.remarks.map((remark) => html("li", { class: "remark" }, remark))),
    list("ONNX nodes", layer.nodes.map((node) => html("li", {}, node))),
    list("Reads", layer.tensors.slice(1).map((tensor) => tensorItems(engine, tensor))),
    sourceParts(engine, layer),
  ];
}
